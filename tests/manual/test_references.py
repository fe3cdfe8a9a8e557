"""Whatever the manual points to exists."""

import pkgutil
import re

import pytest

from tests.manual.pages import PAGES, ROOT, anchors, spans


def links(page):
    """Each link within the project, as a path and an anchor."""
    for span in spans(page, "link_open", "image"):
        path, _, anchor = (span.attrGet("href") or span.attrGet("src")).partition("#")
        if "://" not in path:
            yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name} has no heading {anchor}"


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/*.md")) - {path for path, _ in links("README.md")} == set()


def test_pages_that_the_code_names_exist():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert set(re.findall(r"docs/[\w-]+\.md", sources)) - set(PAGES) == set()


@pytest.mark.parametrize("page", PAGES)
def test_python_names_in_the_text_exist(page):
    for span in spans(page, "code_inline"):
        if name := re.match(r"(rgbdet|Detector|Frame|Boxes|Room|Recording)(\.\w+)+", span.content):
            pkgutil.resolve_name(name[0] if name[1] == "rgbdet" else f"rgbdet.{name[0]}")
