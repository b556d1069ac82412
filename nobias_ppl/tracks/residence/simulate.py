"""Slow movies of binding molecules, with known truth.

Molecules bind, leave and bleach one by one, in continuous time. Nothing here uses the likelihood.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.files.simulation_files import write_simulation

CONTROL = "H2B"
_FIELD = 15.0  # µm
_FREE_STAYING = 0.35
"""The chance that a free molecule is still in focus a frame later."""
_ERROR_SPREAD = 0.1
"""The standard deviation of the log localization error between molecules."""

type Classes = tuple[Sequence[float], Sequence[float]]
"""Residence times in seconds, and their shares of the binding events."""


@dataclass(frozen=True)
class Filming:
    """How a residence experiment is filmed and tracked.

    Attributes:
        n_frames: of each movie.
        n_events: the binding events during a movie, on average. A control has a quarter as many
            molecules, all bound from the start.
        bleaching, bleaching_cv: the mean hazard a frame, and its coefficient of variation between
            molecules.
        missing: the chance that a molecule is not found in a frame.
        max_gap: the most missed frames that the tracker bridges.
        min_points: shorter tracks are left out.
        free: free molecules that pass, for each binding event.
        free_step, bound_step: the root mean square of their motion in a frame, in µm.
        localization_error: of each coordinate, in µm.
        cell_sd: the standard deviation between cells of each log time and log share. That of the
            log bleaching is half of it.
    """

    n_frames: int = 400
    n_events: int = 1000
    bleaching: float = 0.02
    bleaching_cv: float = 0.5
    missing: float = 0.03
    max_gap: int = 2
    min_points: int = 2
    free: float = 0.0
    free_step: float = 0.6
    bound_step: float = 0.03
    localization_error: float = 0.03
    cell_sd: float = 0.1

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value < (1 if name == "missing" else np.inf):
                most = ", and below 1" * (name == "missing")
                raise InputError(f"{name} is {value}: it must be 0 or more{most}.")


def simulate_residence(
    conditions: Mapping[str, Classes | None],
    frame_intervals: Sequence[float] = (0.5,),
    *,
    n_cells: int = 4,
    random_seed: int | np.random.Generator | None = None,
    **filming: Any,
) -> list[tuple[str, float, pd.DataFrame]]:
    """Each cell's condition, frame interval, and table of tracks in µm.

    Args:
        conditions: by name, the times and their shares of the events, or None for a control.
        n_cells: of each condition at each interval.
        filming: the fields of ``Filming``.
    """
    rng, settings = np.random.default_rng(random_seed), Filming(**filming)
    for name, classes in conditions.items():
        if classes and (len(classes[0]) != len(classes[1]) or not _positive(np.ravel(classes))):
            raise InputError(f"{name} needs positive times, and one positive share for each.")
    if not _positive(frame_intervals):
        raise InputError(f"The frame intervals are {frame_intervals}. Give positive seconds.")
    return [
        (name, interval, _cell(classes, interval, settings, rng))
        for name, classes in conditions.items()
        for interval in frame_intervals
        for _ in range(n_cells)
    ]


def write_simulated_residence(
    out: str | Path,
    conditions: Mapping[str, Classes | None],
    frame_intervals: Sequence[float] = (0.5,),
    *,
    n_cells: int = 4,
    random_seed: int | None = None,
    overwrite: bool = False,
    **filming: Any,
) -> dict[str, Any]:
    """Write the sample sheet ``out``, its truth as JSON, and its cells in a folder beside it.

    The other arguments are those of ``simulate_residence``. Returns the truth, as it was stored.
    """
    folder = Path(out).with_name(f"{Path(out).stem}_cells")

    def simulate(seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
        if folder.exists() and not overwrite:
            raise InputError(f"{folder} exists. Add --overwrite, or choose another --out.")
        cells = simulate_residence(
            conditions, frame_intervals, n_cells=n_cells, random_seed=seed, **filming
        )
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            for number, (condition, interval, table) in enumerate(cells, 1):
                write_csv(table, Path(draft, name := f"cell{number:02}.csv"))
                os.replace(Path(draft, name), folder / name)
                rows.append((f"{folder.name}/{name}", condition, interval))
        truth = {
            name: classes
            and {
                "residence_time": classes[0],
                "share_of_events": np.divide(classes[1], sum(classes[1])),
            }
            for name, classes in conditions.items()
        }
        sheet = pd.DataFrame(rows, columns=["file", "condition", "frame_interval"])
        return sheet, {"conditions": truth, **asdict(Filming(**filming))}

    return write_simulation(out, simulate, random_seed, overwrite)


def _positive(values: Any) -> bool:
    return all(0 < value < np.inf for value in values)


def _cell(
    classes: Classes | None, interval: float, filming: Filming, rng: np.random.Generator
) -> pd.DataFrame:
    first, last = _bound(classes, interval, filming, rng)
    n_free = rng.poisson(filming.free * filming.n_events)
    step = np.repeat([filming.bound_step, filming.free_step], [len(first), n_free])
    arrival = rng.integers(filming.n_frames, size=n_free)
    first = np.append(first, arrival)
    last = np.append(last, arrival + rng.geometric(1 - _FREE_STAYING, n_free) - 1)

    hazard = np.full(len(first), filming.bleaching * rng.lognormal(0, filming.cell_sd / 2))
    if variance := filming.bleaching_cv**2:
        hazard *= rng.gamma(1 / variance, variance, len(first))
    last = np.minimum(last, first + np.floor(rng.exponential(1 / (hazard + 1e-300))))
    lengths = (np.minimum(last, filming.n_frames - 1) - first + 1).clip(0).astype(int)
    molecule = np.repeat(np.arange(len(first)), lengths)
    begins = (np.cumsum(lengths) - lengths)[molecule]
    frame = first[molecule].astype(int) + np.arange(len(molecule)) - begins

    walk = np.cumsum(rng.normal(size=(len(frame), 2)) * step[molecule, None] / np.sqrt(2), axis=0)
    error = filming.localization_error * rng.lognormal(0, _ERROR_SPREAD, (len(first), 1))
    place = rng.uniform(0, _FIELD, (len(first), 2))[molecule] + walk - walk[begins]
    place += rng.normal(size=place.shape) * error[molecule]

    found = rng.random(len(frame)) >= filming.missing
    molecule, frame, (x, y) = molecule[found], frame[found], place[found].round(4).T
    is_new = (np.diff(molecule, prepend=-1) > 0) | (np.diff(frame, prepend=0) > filming.max_gap + 1)
    track = np.cumsum(is_new)
    table = pd.DataFrame({"track": track, "frame": frame, "x": x, "y": y})
    return table[np.bincount(track)[track] >= filming.min_points].reset_index(drop=True)


def _bound(
    classes: Classes | None, interval: float, filming: Filming, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last frame of each stay, in a steady state. The last may precede the first."""
    if classes is None:
        first = np.zeros(rng.poisson(filming.n_events / 4))
        return first, first + filming.n_frames
    times, shares = np.array(classes) * rng.lognormal(0, filming.cell_sd, (2, len(classes[0])))
    frames, events = times / interval, filming.n_events * shares / shares.sum()
    during, before = rng.poisson([events, events / filming.n_frames * frames])
    arrival = np.append(rng.uniform(0, filming.n_frames, during.sum()), np.zeros(before.sum()))
    stay = rng.exponential(np.append(np.repeat(frames, during), np.repeat(frames, before)))
    return np.ceil(arrival), np.floor(arrival + stay)
