"""Building a module, and running it on a stack of weight vectors."""
