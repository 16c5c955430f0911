"""Run the Python examples of the README and the manual: `python -m docs.check [PAGE ...]`.

Each page runs from top to bottom, in its own namespace and its own temporary folder. An error or a
warning fails the page. A block that follows the comment `<!-- not run -->` is skipped.

A `text` block directly after an example is that example's output. Last digits and timings depend
on the machine, so a different output is shown but does not fail. `--update` writes it to the page.
"""

import argparse
import contextlib
import difflib
import io
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = re.compile(
    r"(?P<skip><!-- not run -->\n+)?"
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def run_example(code: str, page: Path, first_line: int, namespace: dict) -> str:
    """Run one block of code, and return what it printed."""
    # The blank lines make a traceback give the line's number in the page.
    program = compile("\n" * first_line + code, str(page), "exec")
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        exec(program, namespace)
    return "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())


def run_page(page: Path) -> str:
    """Run a page's examples, and return the page's text with the outputs that they gave."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}

    def with_real_output(example: re.Match) -> str:
        if example["skip"]:
            return example[0]
        first_line = text.count("\n", 0, example.start("code"))
        printed = run_example(example["code"], page, first_line, namespace)
        block = f"```python\n{example['code']}```\n"
        if printed:
            block += f"\n```text\n{printed}```\n"
        return block

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return EXAMPLE.sub(with_real_output, text)


def check_page(page: Path, update: bool) -> bool:
    """Say whether a page ran without an error or a warning, and show or save changed outputs."""
    before = page.read_text(encoding="utf-8")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        try:
            after = run_page(page)
        except Exception:
            traceback.print_exc()
            return False

    for warning in caught:
        print(f"{warning.filename}:{warning.lineno}: {warning.message}")
    changes = difflib.unified_diff(
        before.splitlines(keepends=True), after.splitlines(keepends=True), page.name, "output", n=0
    )
    sys.stdout.writelines(changes)
    if update:
        page.write_text(after, encoding="utf-8")
    return not caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--update", action="store_true", help="write the outputs into the pages")
    arguments = parser.parse_args()
    pages = arguments.pages or [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

    failures = 0
    for page in pages:
        start = time.perf_counter()
        passed = check_page(page.resolve(), arguments.update)
        seconds = time.perf_counter() - start
        print(f"{'ok' if passed else 'FAILED'} {page.name} ({seconds:.0f} s)", flush=True)
        if not passed:
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
