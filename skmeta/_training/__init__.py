"""From training tasks to a prior."""
