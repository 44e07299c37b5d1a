"""The analysis of timer reports. They hold no samples, so their times come with hard bounds and not with intervals."""
