"""Plain text for people."""
