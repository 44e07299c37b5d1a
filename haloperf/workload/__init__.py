"""The grid and the model's step as data."""
