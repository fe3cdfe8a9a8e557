"""The manual's pages, parsed."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md")
    for path in sorted(ROOT.glob(pattern))
]
TUTORIALS = [page for page in PAGES if page.startswith("docs/tutorials/")]


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page):
    """Each fenced block's language and text."""
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def spans(page, *kinds):
    return [span for token in tokens(page) for span in token.children or () if span.type in kinds]
