"""MkDocs hooks: the pages from outside docs/, the files that pages link to, and the reference."""

import os
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
DOCS = ROOT / "docs"
TOP_PAGES = {"README.md": "index.md", **{x: x for x in ("CHANGELOG.md", "CONTRIBUTING.md")}}
LINK_OR_CODE = re.compile(r"(?s)```.*?```|`[^`\n]*`|\]\((?!\w+:)([^)#\s]+)")

sys.path[:0] = [str(HERE), str(ROOT)]
import reference  # noqa: E402


def on_config(config):
    sections = [{title: list(pages)} for title, pages in reference.sections().items()]
    config.nav.append({"Reference": sections})


def listing(path):
    """A page that shows a file of the repository, or the files of a folder."""
    files = sorted(x for x in path.iterdir() if x.is_file()) if path.is_dir() else [path]
    parts = [f"# {path.relative_to(ROOT)}"]
    for file in files:
        parts += [f"## {file.name}"] if path.is_dir() else []
        parts.append(f"````{file.suffix[1:] or 'text'}\n{file.read_text()}\n````")
    return "\n\n".join(parts)


def relink(text, source, page, listings):
    """Links are written for the repository. Point them into the site, and note what else to add."""

    def replace(match):
        target = match[1] and (source.parent / match[1]).resolve()
        if not target or not target.exists():
            return match[0]  # Code, or a broken link, which MkDocs then reports.
        name = str(target.relative_to(ROOT))
        if target.is_relative_to(DOCS):
            name = str(target.relative_to(DOCS))
        elif name in TOP_PAGES:
            name = TOP_PAGES[name]
        else:
            name = f"source/{name}.md"
            listings[name] = listing(target)
        return "](" + os.path.relpath(name, os.path.dirname(page) or ".")

    return LINK_OR_CODE.sub(replace, text)


def on_files(files, config):
    listings = {}
    for file in files.documentation_pages():
        file.content_string = relink(
            file.content_string, DOCS / file.src_uri, file.src_uri, listings
        )
    made = {"site.css": (HERE / "site.css").read_text()}
    for name, page in TOP_PAGES.items():
        made[page] = relink((ROOT / name).read_text(), ROOT / name, page, listings)
    for pages in reference.sections().values():
        made |= {page: reference.page(path) for page, path in pages.items()}
    for name, text in (made | listings).items():
        level = InclusionLevel.NOT_IN_NAV if name in listings else InclusionLevel.INCLUDED
        files.append(File.generated(config, name, content=text, inclusion=level))


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"(?m)^```python\n(?=>>> )", "```pycon\n", markdown)
    return markdown.replace("<BLANKLINE>", "")
