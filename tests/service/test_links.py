"""Links into the manual and out of it lead to a file that exists, and to a heading that it has."""

import functools
import re
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

from support.server import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
SOURCE_FOLDERS = (
    "api base bench checkpoint clients/python/src cmake codecs deploy engines examples formats "
    "layouts proto reshard scripts server storage"
)


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them. A repeated heading can be linked only at its first place."""
    titles = [
        "".join(child.content for child in tokens(page)[at + 1].children)
        for at, token in enumerate(tokens(page))
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(origin, link):
    parts = urlsplit(link)
    target = origin.parent / parts.path if parts.path else origin
    return target.exists() and (not parts.fragment or parts.fragment in anchors(target))


def test_the_manuals_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for token in tokens(page)
        for child in token.children or ()
        if (link := child.attrGet("href") or child.attrGet("src")) and not urlsplit(link).scheme
    ]
    assert len(links) > 100
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_pages_that_code_and_deployment_files_name_exist():
    files = [file for folder in SOURCE_FOLDERS.split() for file in (ROOT / folder).rglob("*")]
    links = [
        (file, link.decode())
        for file in [*files, ROOT / "Dockerfile"]
        if file.is_file() and "__pycache__" not in file.parts
        for link in re.findall(rb"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_bytes())
    ]
    assert links
    top = ROOT / "README.md"
    assert [(file.name, link) for file, link in links if not leads_somewhere(top, link)] == []
