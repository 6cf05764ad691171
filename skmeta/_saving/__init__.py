"""The saved format: private objects as plain data, and migrations from older formats."""
