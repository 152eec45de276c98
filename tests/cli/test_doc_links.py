"""The links in the README and the docs lead somewhere."""

import re

from support import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    """Each link within the project, as its file and its anchor."""
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_every_link_leads_to_a_file_and_a_heading():
    assert [f"{page.name}: {file.name}#{anchor}"
            for page in [README, ROOT / "CHANGELOG.md", *PAGES] for file, anchor in links(page)
            if not file.exists() or (anchor and anchor not in anchors(file))] == []


def test_readme_links_to_every_page():
    assert PAGES and set(PAGES) <= {file for file, _ in links(README)}
