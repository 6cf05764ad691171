"""Gaussians over weight vectors, stacked so that many tasks take each step together."""
