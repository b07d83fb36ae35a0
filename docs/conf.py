"""Sphinx's settings, for `make docs`."""

project = "eigenspace"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 4
autodoc_default_options = {"members": True, "inherited-members": "object"}
autodoc_typehints = "none"
default_role = "literal"
napoleon_use_ivar = True


def is_scikit_learns(app, what, name, member, skip, options):
    """Its methods have their own reference, and their docstrings link into it."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", is_scikit_learns)
