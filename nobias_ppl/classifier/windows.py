"""Cut stretches of track to the lengths that the network knows, and run it over them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nobias_ppl.classifier.features import LONGEST, SHORTEST, Segments, describe
from nobias_ppl.classifier.network import CLASSES, Weights, recurrent, shipped
from nobias_ppl.tracks.data import Tracks

_BATCH_STEPS = 10_000


@dataclass(frozen=True)
class Windows:
    """Runs of 5 to 100 steps, each within one track. Every attribute is (windows,).

    Attributes:
        first: index of the point where the run starts.
        length: its number of steps.
        owner: the track or state that it belongs to.
    """

    first: np.ndarray
    length: np.ndarray
    owner: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(self.first[rows], self.length[rows], self.owner[rows])


def cut(first: np.ndarray, length: np.ndarray, owner: np.ndarray) -> Windows:
    """Drop the runs that are too short, and split those that are too long into equal parts."""
    parts = np.where(length >= SHORTEST, -(-length // LONGEST), 0)
    run = np.repeat(np.arange(len(first)), parts)
    part = np.arange(len(run)) - (np.cumsum(parts) - parts)[run]
    start, stop = (length[run] * edge // parts[run] for edge in (part, part + 1))
    return Windows(first[run] + start, stop - start, owner[run])


def gather(tracks: Tracks, windows: Windows) -> Segments:
    """The windows' steps in x and y, with as much of the camera as `tracks` states."""
    reach = np.minimum(np.arange(windows.length.max() + 1), windows.length[:, None])
    points = windows.first[:, None] + reach
    noise, exposure = np.full((2, len(points)), np.nan)
    if tracks.localization_error is not None:
        noise[:] = tracks.localization_error
    elif tracks.errors is not None:
        variance = (tracks.errors[points, :2] ** 2).mean(axis=2)
        noise = np.sqrt(variance.mean(axis=1, where=np.diff(reach, prepend=-1) > 0))
    if tracks.exposure is not None:
        exposure[:] = tracks.exposure / tracks.frame_interval
    steps = np.diff(tracks.positions[points, :2], axis=1)
    return Segments(steps, np.diff(tracks.frames[points], axis=1), noise, exposure)


def run_network(tracks: Tracks, windows: Windows, weights: Weights | None = None) -> np.ndarray:
    """(windows, 12) raw outputs of the recurrent network, by default with the shipped weights."""
    output = np.empty((len(windows.first), 2 * CLASSES))
    for rows in _batches(windows.length):
        features = describe(gather(tracks, windows[rows]))
        output[rows] = recurrent(weights or shipped("network"), *features)
    return output


def _batches(length: np.ndarray) -> Iterator[np.ndarray]:
    """Longest first, so that a batch holds like lengths and little padding."""
    order = np.argsort(-length, kind="stable")
    while len(order):
        size = _BATCH_STEPS // length[order[0]]
        yield order[:size]
        order = order[size:]
