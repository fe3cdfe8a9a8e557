"""The pages and Python names that are mentioned exist. `make docs` checks the links."""

import pkgutil
import re

import pytest

from tests.manual.pages import PAGES, ROOT, spans


def test_pages_that_the_code_names_exist():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert set(re.findall(r"docs/[\w-]+\.md", sources)) - set(PAGES) == set()


@pytest.mark.parametrize("page", PAGES)
def test_python_names_in_the_text_exist(page):
    for span in spans(page, "code_inline"):
        if name := re.match(r"(rgbdet|Detector|Frame|Boxes|Room|Recording)(\.\w+)+", span.content):
            pkgutil.resolve_name(name[0] if name[1] == "rgbdet" else f"rgbdet.{name[0]}")
