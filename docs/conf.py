"""Sphinx settings."""

import skmeta

project = "skmeta"
author = "the skmeta developers"
release = skmeta.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
