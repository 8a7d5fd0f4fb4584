"""MkDocs hooks that add the files outside docs/ to the site, so that links to them are checked."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_OUTSIDE = ("examples", "deploy", "CONTRIBUTING.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent
    for name in _OUTSIDE:
        for path in (root / name, *sorted((root / name).glob("**/*"))):
            if path.is_file() and path.suffix in (".md", ".yaml", ".json"):
                inside = path.relative_to(root).as_posix()
                files.append(File(inside, str(root), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """On the site, those files stand beside the pages of docs/, and not a folder above them."""
    if page.file.src_uri.startswith(_OUTSIDE):
        return re.sub(r"(\]\((?:\.\./)*)docs/", r"\1", markdown)
    return re.sub(rf"\]\(\.\./((?:\.\./)*(?:{'|'.join(_OUTSIDE)}))", r"](\1", markdown)
