"""One shape for every tool's answer, its score against a truth, and readers of result files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.io

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks


@dataclass(frozen=True)
class Answer:
    """States in any order.

    Attributes:
        D: (states,) µm²/s.
        occupancy: (states,).
        interval: (states, 2) the 95% interval of D, if the tool gives one.
        labels: (steps,) the state of each of ``Tracks.steps``, or -1 where the tool skipped it.
        details: whatever else the tool estimates, such as each state's ``radius``.
    """

    D: np.ndarray
    occupancy: np.ndarray
    interval: np.ndarray | None = None
    labels: np.ndarray | None = None
    version: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


def score(answer: Answer, truth: Answer | None) -> dict[str, Any]:
    """The answer, slowest state first, and as much of a score as the truth allows.

    The truth lists its states slowest first. D is scored only when the state count is right.
    For labels, each state then stands for the true one of its rank, or else the nearest in log D.
    """
    order = np.argsort(answer.D)
    record: dict[str, Any] = {
        "n_states": len(order),
        "D": answer.D[order],
        "occupancy": answer.occupancy[order],
        "version": answer.version,
    }
    if truth is None:
        return record
    match = np.abs(np.log(answer.D.clip(1e-12)[:, None] / truth.D)).argmin(axis=1)
    if len(order) == len(truth.D):
        match = np.argsort(order)
        record["D_error"] = np.abs(answer.D[order] / truth.D - 1).mean()
        if answer.interval is not None:
            lower, upper = answer.interval[order].T
            record["covered"] = ((lower <= truth.D) & (upper >= truth.D)).sum()
    if answer.labels is not None and truth.labels is not None:
        labelled = answer.labels >= 0
        record["label_accuracy"] = (match[answer.labels] == truth.labels)[labelled].mean()
    return record


def confusion(labels: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """(found states, true states) the number of steps, of those that both have labelled."""
    both = (labels >= 0) & (true_labels >= 0)
    counts = np.zeros((labels.max() + 1, true_labels.max() + 1), int)
    np.add.at(counts, (labels[both], true_labels[both]), 1)
    return counts


def label_accuracy(counts: np.ndarray) -> float:
    """The share of right labels, when each found state stands for its commonest true state."""
    return float(np.max(counts, axis=1).sum() / np.sum(counts))


def read_ours(folder: Path, tracks: Tracks | None = None) -> Answer:
    """A ``nobias fit`` folder. Labels are read only if the tracks are given."""
    summary = json.loads((folder / "summary.json").read_text())
    states = summary["states"]
    labels = None
    if tracks is not None:
        table = pd.read_csv(folder / "steps.csv", dtype={"track": str})
        steps = tracks.steps
        keys = zip(tracks.names[tracks.track_of_point[steps]], tracks.frames[steps], strict=True)
        labels = table.set_index(["track", "frame"])["state"].loc[list(keys)].to_numpy()
    return Answer(
        D=np.array([state["D"]["mean"] for state in states]),
        occupancy=np.array([state["occupancy"]["mean"] for state in states]),
        interval=np.array([[state["D"]["lower"], state["D"]["upper"]] for state in states]),
        labels=labels,
        version=summary["package_version"],
    )


def read_vbspt(path: Path, unit_in_um: float, *, with_labels: bool = False) -> Answer:
    """The file that ``VB3_HMManalysis`` saves, from tracks in units of ``unit_in_um``."""
    scale = unit_in_um**2 / _field(path, "options", "timestep").item()
    D, spread = (scale * _field(path, "Wbest", "est", name) for name in ("DdtMean", "Ddtstd"))
    labels = None
    if with_labels:
        labels = np.concatenate(_field(path, "Wbest", "est2", "sMaxP")).astype(int) - 1
    interval = np.column_stack([D - 1.96 * spread, D + 1.96 * spread])
    return Answer(D, _field(path, "Wbest", "est", "Ptot"), interval, labels)


def read_smaug(path: Path, labelled: np.ndarray | None = None) -> Answer:
    """SMAUG's ``out``: the second half of its draws, at their commonest count, sorted by D.

    ``labelled`` is (steps,), true for the steps that SMAUG kept. Its labels are of one draw.
    """
    D, shares = (_field(path, "out", name) for name in ("Dvals", "Pi"))
    late = np.arange(len(D) // 2, len(D))
    counts = np.array([len(D[draw]) for draw in late])
    kept = late[counts == np.bincount(counts).argmax()]
    sorted_D = np.array([np.sort(D[draw]) for draw in kept])
    labels = None
    if labelled is not None:
        labels = np.full(len(labelled), -1)
        last = _field(path, "out", "Labels")[kept[-1]].astype(int) - 1
        labels[labelled] = np.argsort(np.argsort(D[kept[-1]]))[last]
    return Answer(
        D=sorted_D.mean(axis=0),
        occupancy=np.mean([shares[draw][np.argsort(D[draw])] for draw in kept], axis=0),
        interval=np.quantile(sorted_D, [0.025, 0.975], axis=0).T,
        labels=labels,
    )


def _field(path: Path, variable: str, *names: str) -> Any:
    """A field of a nested MATLAB struct: a flat array, or a list of them for a cell array."""
    try:
        if h5py.is_hdf5(path):  # version 7.3, which SMAUG writes under MATLAB
            with h5py.File(path) as file:
                value = file["/".join([variable, *names])][()].ravel()
                return [file[ref][()].ravel() for ref in value] if value.dtype == object else value
        value = scipy.io.loadmat(path, variable_names=[variable])[variable]
        for name in names:
            value = value[name][0, 0]
    except (OSError, KeyError, ValueError, IndexError, scipy.io.matlab.MatReadError):
        raise InputError(
            f"{path} has no {'.'.join([variable, *names])}. Give the .mat file that the tool saved."
        ) from None
    return [item.ravel() for item in value.ravel()] if value.dtype == object else value.ravel()
