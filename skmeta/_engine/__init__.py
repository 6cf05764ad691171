"""Only the names that files of format 1 ask for. Nothing imports this package."""
