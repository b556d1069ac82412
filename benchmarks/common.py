"""What every benchmark shares: the data folder, the record of the machine, results and tables."""

import json
import os
import platform
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nobias_ppl.files.result_folder import plain

RESULTS = Path(__file__).parent / "results"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A child's peak memory starts from its parent's, so a small process stands between the two.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss, file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def shared_folder() -> Path:
    """The folder of third-party data. Without it, the benchmark is skipped, and says why."""
    folder = Path(os.environ.get("NOBIAS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        print("Skipped: the shared data are absent. Set NOBIAS_SHARED to their folder.")
        raise SystemExit(0)
    return folder


def hardware() -> dict[str, Any]:
    """The machine and the versions that a figure was measured on."""
    processor = platform.processor() or platform.machine()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        processor = next(names, processor)
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9),
        "system": platform.system(),
        "python": platform.python_version(),
        "versions": {name: version(name) for name in ("nobias_ppl", "pymc", "numba", "numpy")},
    }


def cpu_seconds() -> float:
    """CPU time so far, of this process and of the children that it has waited for."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@dataclass(frozen=True)
class Cost:
    """CPU time of a process with its children, and the memory of the largest of them."""

    cpu_seconds: float
    wall_seconds: float
    peak_memory_mb: float


def run_measured(command: Sequence[str | Path], **popen: Any) -> Cost:
    """Run a command with one BLAS thread. Raise ``CalledProcessError`` if it fails."""
    with tempfile.NamedTemporaryFile("r") as record:
        launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER, record.name]
        if shutil.which(command[0]) is None:
            raise FileNotFoundError(command[0])
        subprocess.run([*launcher, *command], env=os.environ | ONE_THREAD, check=True, **popen)
        cpu, wall, memory = map(float, record.read().split())
    return Cost(cpu, wall, memory * (1 if sys.platform == "darwin" else 1024) / 1e6)


def save_results(name: str, results: Mapping[str, Any], folder: Path = RESULTS) -> dict[str, Any]:
    """Write ``NAME.json`` with the record of the machine, and return what was written."""
    record = plain({"hardware": hardware(), **results})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
    return record


def load_results(name: str, folder: Path = RESULTS) -> dict[str, Any]:
    return json.loads((folder / f"{name}.json").read_text())


def cell(value: Any) -> str:
    """Three significant digits for a float, commas between a list's items, a dash for None."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return str(value).replace("|", r"\|")


def markdown_table(rows: Iterable[Mapping[str, Any]]) -> str:
    """One row a mapping. The keys are the headings, in the order in which they first appear."""
    rows = plain(list(rows))
    headings = list(dict.fromkeys(key for row in rows for key in row))
    lines = [headings, ["---"] * len(headings)]
    lines += [[cell(row.get(key)) for key in headings] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def save_page(name: str, title: str, blocks: Iterable[str], folder: Path = RESULTS) -> None:
    """Write and print ``NAME.md``: the title, the command and machine, then Markdown blocks."""
    machine = load_results(name, folder)["hardware"]
    origin = (
        f"Generated from `{name}.json` by `uv run python -m benchmarks.{name}`, with "
        f"version {machine['versions']['nobias_ppl']} on {machine['cores']} cores of "
        f"{machine['processor']} with {machine['memory_gb']} GB."
    )
    page = "\n\n".join([f"# {title}", origin, *blocks]) + "\n"
    (folder / f"{name}.md").write_text(page, encoding="utf-8")
    print(page)
