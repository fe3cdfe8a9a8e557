"""A MkDocs hook that gives the site the repository's own paths, so that one link works in both."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("*.md", "docs/**/*.md", "examples/*/README.md", "tools/*/README.md")
LINK = re.compile(r"\]\(([^):#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the pages, and each file of the repository that a page links to."""
    paths = {path for pattern in PAGES for path in ROOT.glob(pattern)}
    linked = {
        (page.parent / link).resolve() for page in paths for link in LINK.findall(page.read_text("utf-8"))
    }
    paths |= {path for path in linked if path.is_file()} | set(ROOT.glob("docs/*.css"))
    own = [
        File(os.path.relpath(path, ROOT), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(paths)
    ]
    return Files([*own, *(file for file in files if file.src_dir != config.docs_dir)])
