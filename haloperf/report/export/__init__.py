"""Files and frames for other programs."""
