"""What `mkdocs build` needs beyond the pages: a home page, the notebooks, and tidy docstrings."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
# A docstring's example runs from an unindented prompt to the next blank line.
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Make the README the home page, and offer the notebooks as downloads."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for notebook in sorted(ROOT.glob("notebooks/*.ipynb")):
        address = f"notebooks/{notebook.name}"
        files.append(File.generated(config, address, abs_src_path=str(notebook)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """In the repository the notebooks lie beside the manual, but on the site they lie inside it."""
    return markdown.replace("](../notebooks/", "](notebooks/")


class FenceExamples(griffe.Extension):
    """Mark the docstrings' examples as code, since Markdown would read `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
