"""Ordinary estimators on one table that holds its task ids."""
