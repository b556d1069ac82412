"""Long benchmarks, measured and stored one part at a time."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from benchmarks import common
from benchmarks.peers.adapters import NotRun


def parts_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["*"],
        metavar="PART",
        help="measure only these again; * matches any text, and 'page' only rewrites the page",
    )
    return parser


def measure_parts(
    name: str, parts: Mapping[str, Callable[[], dict[str, Any]]], patterns: Sequence[str]
) -> dict[str, Any]:
    """Measure the parts that match, store each with the time of its end, and return all stored."""
    chosen = []
    for pattern in (pattern for pattern in patterns if pattern != "page"):
        if not (matches := [part for part in parts if fnmatchcase(part, pattern)]):
            raise SystemExit(f"There is no part {pattern!r}. Choose from: {', '.join(parts)}.")
        chosen += matches
    for part in dict.fromkeys(chosen):
        try:
            record = parts[part]() | {"measured_at": round(time.time())}
        except NotRun as reason:
            print(f"{part}: not run: {reason}", flush=True)
            continue
        common.save_results(name, {"parts": stored_parts(name) | {part: record}})
        print(f"{part}: measured", flush=True)
    if not (stored := stored_parts(name)):
        raise SystemExit("Nothing has been measured.")
    return {part: stored[part] for part in parts if part in stored}


def stored_parts(name: str) -> dict[str, Any]:
    exists = (common.RESULTS / f"{name}.json").exists()
    return common.load_results(name)["parts"] if exists else {}
