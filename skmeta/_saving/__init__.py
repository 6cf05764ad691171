"""The saved format, and all that is known of older formats.

This folder sits below everything that can be saved, and works on plain data alone. An old file is
converted as it is loaded, so no other code has to ask which release wrote it.
"""
