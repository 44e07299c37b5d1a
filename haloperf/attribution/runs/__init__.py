"""What the events of a replay or a recording show."""
