"""The stored formats, and the values that the packages share."""
