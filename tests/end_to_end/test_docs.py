"""Links in the README and the docs lead somewhere, and so does each path into docs/ that the sources name."""

import re

import pytest
from running import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = ["benchmarks", "callbacks", "cmake", "examples", "include", "python", "scripts", "src", "tests", ".ci"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def file_of(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def resolves(page, link):
    target, anchor = file_of(page, link), link.partition("#")[2]
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_their_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file_of(page, link) for link in links(page)}.intersection(PAGES).difference(reached)
    assert [page for page in PAGES if page not in reached] == []


def test_the_pages_that_sources_name_exist():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts]
    named = [
        (str(path.relative_to(ROOT)), link)
        for path in [*files, *ROOT.iterdir()]
        if path.is_file()
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.\w+(?:#[\w-]+)?", path.read_text(errors="replace"))
    ]
    assert named
    assert [(path, link) for path, link in named if not resolves(ROOT / "README.md", link)] == []
