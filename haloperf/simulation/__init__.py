"""From a trace to costs, and from costs to step times."""
