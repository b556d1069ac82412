"""The time and memory of each command and of its Python function, on a small and a large input."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.parts import measure_parts, parts_parser

NAME = "commands"
MOVIE = "--frame-interval 0.015 --exposure 0.005"
CELL = f"tracks --D 0.03 0.4 5 --steps 7 --geometric --spread 0.3 --missing 0.04 {MOVIE}"
SIZES = {
    "small": {"tracks": 150, "cells": 2, "events": 200, "genes": 800, "samples": 15},
    "large": {"tracks": 20_000, "cells": 6, "events": 8000, "genes": 20_000, "samples": 300},
}
ONE = "'cell.csv', unit='um', frame_interval=0.015, exposure=0.005"
READ = "read_options={'unit': 'um', 'frame_interval': 0.015, 'exposure': 0.005}"
RUN, SEEDED = "--out out --seed 1 --cores 1", "random_seed=1, cores=1"
# What is simulated, the command, and the same in Python.
CALLS = {
    "inspect": ("cell", f"inspect cell.csv --unit um {MOVIE}", f"read_tracks({ONE})"),
    "fit": (
        "cell",
        f"fit cell.csv --unit um {MOVIE} {RUN}",
        f"fit_tracks(nb.read_tracks({ONE}), {SEEDED})",
    ),
    "classify": (
        "long",
        f"classify cell.csv --unit um {MOVIE} --out out",
        f"classify_tracks(nb.read_tracks({ONE}))",
    ),
    "batch": (
        "cells",
        f"batch sheet.csv --unit um {MOVIE} {RUN}",
        f"fit_batch('sheet.csv', 'own', {READ}, report=False, {SEEDED})",
    ),
    "residence": (
        "stays",
        f"residence sheet.csv --unit um --control H2B {RUN}",
        f"fit_residence('sheet.csv', control='H2B', read_options={{'unit': 'um'}}, {SEEDED})",
    ),
    "unmix": (
        "matrix",
        f"unmix matrix.csv {RUN}",
        f"unmix(nb.read_expression('matrix.csv'), {SEEDED})",
    ),
}
METHOD = (
    "CPU seconds on one core, imports included, with warm caches. The command writes its tables "
    "and report, and the function of the same work writes no report. Report is the time of "
    "`nobias report` on the command's result. The inputs are simulations that shaped no default: "
    "tracks of three uneven states with gaps (7 steps each, or 40 to classify), stays of 2 and "
    "30 s beside a control, and counts of four tissues. A batch's cells have 150 and 1,000 tracks."
)


def nobias(line: str, folder: Path) -> common.Cost:
    command = [sys.executable, "-m", "nobias_ppl", *line.split()]
    return common.run_measured(command, cwd=folder, stdout=subprocess.DEVNULL)


def simulate(what: str, size: dict[str, int], folder: Path) -> str:
    """Write an input into the folder, and describe its size."""
    tracks, cells, events, genes, samples = size.values()
    if what == "matrix":
        design = f"--genes {genes} --samples {samples} --factors 4 --signatures tissue --depth 2e6"
        nobias(f"simulate mixtures {design} --seed 7 --out matrix.csv", folder)
        return f"{genes:,} genes, {samples} samples"
    if what == "stays":
        design = f"--times 2 30 --shares 0.6 0.4 --cells {cells} --events {events}"
        nobias(f"simulate residence {design} --seed 7 --out sheet.csv", folder)
        return f"{2 * cells} movies of {events:,} events"
    if what == "cells":
        for i in range(2 * cells):
            nobias(f"simulate {CELL} --tracks {min(tracks, 1000)} --seed {i} --out {i}.csv", folder)
        rows = [f"{i}.csv,{'ab'[i % 2]}" for i in range(2 * cells)]
        (folder / "sheet.csv").write_text("\n".join(["file,condition", *rows]))
        return f"{2 * cells} cells"
    steps = " --steps 40" * (what == "long")
    nobias(f"simulate {CELL}{steps} --tracks {tracks} --seed 7 --out cell.csv", folder)
    return f"{tracks:,} tracks"


def measure(name: str, size: str) -> dict[str, Any]:
    what, line, call = CALLS[name]
    python = [sys.executable, "-c", f"import nobias_ppl as nb; nb.{call}"]
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        row = {"Command": name, "Input": simulate(what, SIZES[size], folder)}
        if size == "small":  # compiles, untimed
            nobias(line.replace("--out out", "--out first"), folder)
        command = nobias(line, folder)
        function = common.run_measured(python, cwd=folder, stdout=subprocess.DEVNULL)
        summary = folder / "out" / "summary.json"
        return row | {
            "Command, s": command.cpu_seconds,
            "Python, s": function.cpu_seconds,
            "Report, s": nobias("report out", folder).cpu_seconds if summary.exists() else None,
            "Peak MB": command.peak_memory_mb,
            "Converged": json.loads(summary.read_text()).get("converged")
            if "--seed" in line
            else None,
        }


def main() -> None:
    parts = {f"{name}_{size}": partial(measure, name, size) for name in CALLS for size in SIZES}
    found = measure_parts(NAME, parts, parts_parser(__doc__).parse_args().parts).values()
    rows = [{key: x for key, x in row.items() if key != "measured_at"} for row in found]
    common.save_page(NAME, "The cost of each command", [METHOD, common.markdown_table(rows)])


if __name__ == "__main__":
    main()
