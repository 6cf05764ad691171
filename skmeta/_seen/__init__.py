"""Knowing which rows a fitted part has seen, so that they never count as unseen."""
