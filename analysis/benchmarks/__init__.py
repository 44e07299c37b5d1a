"""Speed and accuracy targets. Run them with nothing else on the machine."""
