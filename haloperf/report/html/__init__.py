"""Which plots and text each kind of input gives, and the report that holds them."""
