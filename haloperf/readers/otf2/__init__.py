"""Reading OTF2 traces, as Score-P and EZTrace write them. This needs the package `otf2`."""
