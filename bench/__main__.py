"""Measure the races, and write their figures into docs/benchmarks.md.

    python -m bench                  # all of them, which takes over an hour the first time
    python -m bench mlp "linear adult"

The page says what to run. A table row whose second cell is a race, such as `linear adult`, has its
other cells rewritten. So does a block of text that follows a comment such as <!-- bench.tables -->,
which gets that command's output. The page is saved after each, so a run can be interrupted.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"
ROW = re.compile(r"^(?P<start>\| [^|]+ \| `(?P<race>\w+ [\w-]+)` \|).*$", re.MULTILINE)
BLOCK = re.compile(r"(?P<start><!-- bench\.(?P<race>.+?) -->\n\n```text\n)(?s:.*?)(?=```)")
FIGURES = (
    "peer",
    "peer_first",
    "first",
    "first_ratio",
    "peer_seconds",
    "warm",
    "ratio",
    "megabytes",
)
CLEAR_WIN = 1.25  # a ratio from which the machine's noise cannot explain it


def run(race, *flags):
    module, *arguments = race.split()
    command = [sys.executable, "-W", "ignore", "-m", f"bench.{module}", *arguments, *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure_row(race):
    """The row's cells after the race's name, or None if the race's data is absent."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        run(race, "--repeats", "3", "--firsts", "3", "--json", path)
        (result,) = json.loads(path.read_text())["races"].values()
    if not result:
        return None
    if not result["accurate"]:
        raise SystemExit(f"{race}: a side was not accurate enough. Run it alone to see which.")
    return "".join(f" {as_cell(key, result.get(key))} |" for key in FIGURES)


def as_cell(key, value):
    if value is None or isinstance(value, str):
        return value or ""
    if key == "megabytes":
        return f"{round(value, -1):,.0f}"
    if not key.endswith("ratio"):
        return f"{value:.3g}"
    ratio = f"{float(f'{value:.2g}'):g}"
    return f"**{ratio}**" if value >= CLEAR_WIN else ratio


def measure_block(race):
    return "".join(line.rstrip() + "\n" for line in run(race).strip("\n").splitlines())


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("names", nargs="*", help="modules or races; by default, all")
    names = parser.parse_args().names

    page = PAGE.read_text("utf-8")
    places = [(found, measure_row) for found in ROW.finditer(page)]
    places += [(found, measure_block) for found in BLOCK.finditer(page)]
    known = {name for found, _ in places for name in (found["race"], found["race"].split()[0])}
    if unknown := set(names) - known:
        parser.error(f"unknown races {sorted(unknown)}; choose from {sorted(known)}")

    for found, measure in places:
        race = found["race"]
        if names and not {race, race.split()[0]} & set(names):
            continue
        print(race, file=sys.stderr)
        if (figures := measure(race)) is not None:
            page = page.replace(found[0], found["start"] + figures, 1)
            PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
