#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Measures the line coverage of kernel/, over every test that boots the sanitizer kernel."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REQUIRED_PERCENT = 90
# These run long, and reach nothing in the kernel that their short forms do not.
LEFT_OUT = ("teardown-random", "ownership-matrix", "ownership-python")

# For each file, whether each of its lines has run.
Lines = dict[str, dict[int, bool]]


def is_current(folder: Path) -> bool:
    """Whether a boot has passed, and left its counts there, since kernel/ was last changed."""
    changed = max(path.stat().st_mtime for path in (ROOT / "kernel").rglob("*.[ch]"))
    return any(path.stat().st_mtime > changed for path in folder.glob("passed"))


def run_boots(build: Path) -> list[Path]:
    listing = subprocess.check_output(["meson", "introspect", "--tests", build])
    folders = []
    for test in json.loads(listing):
        program, *arguments = test["cmd"]
        ours = program.endswith("lab/run") and "--bare" not in arguments
        if not ours or "debug" not in arguments or test["name"] in LEFT_OUT:
            continue
        folders.append(build.resolve() / "coverage" / test["name"])
        if is_current(folders[-1]):
            continue
        print(f"# {test['name']}", flush=True)
        if subprocess.call([program, "--coverage", folders[-1], *arguments], cwd=ROOT):
            sys.exit(f"{test['name']} failed, so its coverage does not count")
    return folders


def read_counts(folders: list[Path]) -> Lines:
    lines: Lines = defaultdict(dict)
    for notes in (path for folder in folders for path in folder.rglob("*.gcno")):
        report = subprocess.run(
            ["gcov", "--json-format", "--stdout", notes], capture_output=True, check=True
        )
        for file in json.loads(report.stdout)["files"]:
            _, found, name = file["file"].rpartition("kernel/")
            path = (ROOT / "kernel" / name).resolve()
            if not found or path.suffix != ".c" or not path.exists():
                continue
            seen = lines[str(path.relative_to(ROOT))]
            for line in file["lines"]:
                number = line["line_number"]
                seen[number] = seen.get(number, False) or line["count"] > 0
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--build", type=Path, help="run the tests of this Meson build folder")
    source.add_argument("--counts", type=Path, nargs="+", help="folders from lab/run --coverage")
    options = parser.parse_args()
    lines = read_counts(options.counts or run_boots(options.build))
    if not lines:
        sys.exit("there are no counts; make them with lab/run --kernel debug --coverage DIR")

    for name, seen in sorted(lines.items()):
        missed = " ".join(str(number) for number in sorted(seen) if not seen[number])
        print(f"# {name}: {sum(seen.values())} of {len(seen)}; missed: {missed or 'none'}")
    ran = sum(sum(seen.values()) for seen in lines.values())
    total = sum(map(len, lines.values()))
    enough = 100 * ran >= REQUIRED_PERCENT * total
    print(f"{'ok' if enough else 'not ok'} - coverage: {ran} of {total} lines, {ran / total:.1%}")
    return 0 if enough else 1


if __name__ == "__main__":
    sys.exit(main())
