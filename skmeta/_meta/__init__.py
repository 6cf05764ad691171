"""Meta-training: from many tasks to a prior."""
