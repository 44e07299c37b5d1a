"""What timer reports show. They hold no samples, so their times come with hard bounds, not with intervals."""
