"""Sphinx's settings for the manual as a site. The README's table of pages becomes its menu."""

import re
from typing import Any

project = "Tessera"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "C*.md", "docs/*.md", "packaging/site/*.rst"]
myst_heading_anchors = 3
default_role = "literal"
highlight_language = "none"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "none"
html_theme = "furo"
html_title = project
html_show_copyright = False


def add_menu(app: Any, name: str, source: list[str]) -> None:
    if name != root_doc:
        return
    rows = re.findall(r"^\| (\w[^|]*) \| (\[.*)", source[0].partition("\n## Manual")[2], re.M)
    menu = {caption: re.findall(r"\]\((\S+)\.md\)", links) for caption, links in rows}
    menu["Look something up"] += ["packaging/site/python", "CHANGELOG"]
    for caption, pages in menu.items():
        lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def setup(app: Any) -> None:
    app.connect("source-read", add_menu)
