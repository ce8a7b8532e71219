"""Brings the files outside docs/ into the site, so that one link works there and in a checkout."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
OUTSIDE = ("*.md", "CITATION.cff", "LICENSE", "examples/*.*", "benchmarks/results/README.md")


def on_files(files: Files, config) -> Files:
    for path in (path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page, **_) -> str:
    """The site has docs/ at its top, beside the README."""
    in_site = posixpath.dirname(page.file.src_uri)
    in_checkout = in_site if page.file.generated_by else posixpath.join("docs", in_site)

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(in_checkout, link[0])).removeprefix("docs/")
        return posixpath.relpath(target, in_site or ".")

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", moved, markdown)
