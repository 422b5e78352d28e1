"""The docs' links within the project, and the `make` targets that they name."""

import re

import pytest

from manual import FENCED, PAGES, ROOT, TARGETS


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_links_to_what_there_is(page):
    text = FENCED.sub("", page.read_text())
    assert set(re.findall(r"`make ([\w-]+)", text)) <= set(TARGETS)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", text)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
