"""Seeing through scikit-learn's pipelines, searches and wrappers."""
