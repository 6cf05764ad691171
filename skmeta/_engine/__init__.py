"""Only the names that files of format 1 ask for. Nothing imports this package.

Unpickling fills these shells with their saved fields, and `_saving.format_1` reads those.
"""
