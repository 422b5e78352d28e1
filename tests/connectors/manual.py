"""The project's Markdown pages, and the blocks of code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATTERNS = ["*.md", "docs/**/*.md", "examples/*.md", "examples/*/*.md"]
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
TUTORIAL = ROOT / "docs/tutorial.md"
TARGETS = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def blocks(page):
    text = page.read_text()
    return [Block(page, text.count("\n", 0, found.start()) + 1, *found.groups()) for found in FENCED.finditer(text)]


# The tutorial's own are run in their order.
BLOCKS = [block for page in PAGES if page != TUTORIAL for block in blocks(page)]
