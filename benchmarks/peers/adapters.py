"""Hand tracks to a peer that the user has installed, in a process of its own, and time it.

The peers take no gaps, so each gets the tracks cut into runs of consecutive frames. The steps of
those runs are ``Tracks.steps``, in the same order.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from benchmarks.common import Cost, run_measured
from benchmarks.peers.answers import Answer, read_smaug, read_vbspt
from nobias_ppl.tracks.data import Tracks

HERE = Path(__file__).resolve().parent
SEED = 1
SMAUG_SHORTEST = 4  # points; its default


class NotRun(Exception):
    """The peer is absent, or gave no answer. The message says why."""


def gapless_runs(tracks: Tracks) -> list[np.ndarray]:
    """The positions (points, dims) of every run of two or more consecutive frames."""
    cuts = np.setdiff1d(np.arange(1, len(tracks.frames)), tracks.steps + 1)
    return [run for run in np.split(tracks.positions, cuts) if len(run) > 1]


def run_python_peer(name: str, python: Path, tracks: Tracks, D: np.ndarray) -> tuple[Answer, Cost]:
    """Run ``call_NAME.py``. These tools must be told how many states there are: ``len(D)``."""
    found, cost = _call_python(name, python, tracks, n_states=len(D), D=D)
    return Answer(**found | {"version": str(found["version"])}), cost


def run_exatrack(
    peer: Path,
    python: Path,
    tracks: Tracks,
    kinds: Sequence[str],
    points: int = 20,
    epochs: int = 24,
) -> tuple[Answer, Cost]:
    """ExaTrack on pieces of ``points``, with a state for each of ``kinds``, in their order.

    A kind is "brownian", "confined" or "directed".
    """
    if not (peer / "exatrack.py").is_file():
        raise NotRun("the folder holds no ExaTrack")
    if tracks.dims != 2 or "fractional" in kinds:
        raise NotRun("this adapter takes 2-D tracks, and no fractional state")
    job = {"peer": str(peer.resolve()), "kinds": kinds, "points": points, "epochs": epochs}
    found, cost = _call_python("exatrack", python, tracks, **job)
    main = {name: found.pop(name) for name in ("D", "occupancy", "labels")}
    return Answer(**main, details=found), cost


def run_vbspt(peer: Path, tracks: Tracks, restarts: int = 2) -> tuple[Answer, Cost]:
    """vbSPT's search from 10 states down, without its bootstrap."""
    if not (peer / "VB3" / "VB3_HMManalysis.m").is_file():
        raise NotRun("the folder holds no vbSPT")
    runs = gapless_runs(tracks)
    cells = np.fromiter(runs, dtype=object, count=len(runs))
    with tempfile.TemporaryDirectory() as folder:
        cost = _call_octave(
            "vbspt", peer, tracks, Path(folder), runs=cells, restarts=1.0 * restarts
        )
        return read_vbspt(Path(folder) / "result.mat", 1.0, with_labels=True), cost


def run_smaug(peer: Path, tracks: Tracks, sweeps: int) -> tuple[Answer, Cost]:
    """SMAUG from 10 states. It skips short tracks, and steps with no motion along an axis."""
    if not (peer / "SMAUG.m").is_file():
        raise NotRun("the folder holds no SMAUG")
    if tracks.dims != 2:
        raise NotRun("it takes 2-D tracks only")
    runs = gapless_runs(tracks)
    table = np.concatenate(
        [
            np.column_stack([np.full(len(run), n), np.arange(len(run)) + 1, run[:, 0] * 0, run])
            for n, run in enumerate(runs, start=1)
        ]
    )
    labelled = np.concatenate(
        [np.diff(run * 1000, axis=0).all(axis=1) & (len(run) >= SMAUG_SHORTEST) for run in runs]
    )
    with tempfile.TemporaryDirectory() as folder:
        cost = _call_octave("smaug", peer, tracks, Path(folder), table=table, sweeps=1.0 * sweeps)
        return read_smaug(Path(folder) / "result.mat", labelled), cost


def _call_python(
    name: str, python: Path, tracks: Tracks, **job: Any
) -> tuple[dict[str, Any], Cost]:
    runs = gapless_runs(tracks)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder) / "tracks.npz",
            positions=np.concatenate(runs),
            starts=np.cumsum([0, *map(len, runs)]),
            frame_interval=tracks.frame_interval,
            **job,
        )
        cost = _call([python.absolute(), HERE / f"call_{name}.py"], Path(folder))
        with np.load(Path(folder) / "result.npz") as result:
            return dict(result), cost


def _call_octave(name: str, peer: Path, tracks: Tracks, folder: Path, **job: object) -> Cost:
    if shutil.which("octave-cli") is None:
        raise NotRun("Octave is not installed")
    job |= {"peer": str(peer.resolve()), "frame_interval": tracks.frame_interval, "seed": SEED}
    scipy.io.savemat(folder / "tracks.mat", job)
    return _call(["octave-cli", "--quiet", "--no-history", HERE / f"call_{name}.m"], folder)


def _call(command: list[str | Path], folder: Path) -> Cost:
    log = folder / "errors.txt"
    try:
        with log.open("w") as errors:
            return run_measured(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
    except FileNotFoundError:
        raise NotRun("its Python was not found") from None
    except subprocess.CalledProcessError as failure:
        lines = log.read_text().strip().splitlines() or [f"exit status {failure.returncode}"]
        cause = next((line for line in lines if line.startswith("error:")), lines[-1])
        raise NotRun(cause) from None
