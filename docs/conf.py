"""Build the manual as a site: python -m sphinx --fail-on-warning docs site"""

project = html_title = "compatimpute"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3

# Inherited from scikit-learn, with docstrings that link into its own manual.
inherited = """get_metadata_routing, get_params, score, set_fit_request, set_output, set_params,
set_predict_request, set_score_request"""
autodoc_default_options = {"members": True, "exclude-members": inherited}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types in words
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
