"""Base learners: from a prior and the rows of a task to a posterior, its risk and its KL."""
