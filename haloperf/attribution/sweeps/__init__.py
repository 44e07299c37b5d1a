"""What many launches show."""
