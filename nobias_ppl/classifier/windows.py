"""Cut stretches of track to the lengths that the network knows, and run it over them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nobias_ppl.classifier.features import LONGEST, SHORTEST, Segments, describe
from nobias_ppl.classifier.network import CLASSES, Network, in_numpy, shipped
from nobias_ppl.errors import InputError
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


def whole_tracks(tracks: Tracks) -> Windows:
    return cut(tracks.starts[:-1], np.diff(tracks.starts) - 1, np.arange(tracks.n_tracks))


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


def run_network(tracks: Tracks, windows: Windows, network: Network | None = None) -> np.ndarray:
    """(windows, 12) raw outputs of the recurrent network, by default with the shipped weights."""
    network = in_numpy(shipped("network")) if network is None else network
    if not callable(network):
        raise InputError(f"network is a {type(network).__name__}. Give one from load_network().")
    output = np.empty((len(windows.first), 2 * CLASSES))
    for rows in _batches(windows.length):
        features = describe(gather(tracks, windows[rows]))
        found = np.asarray(network(list(features)))
        if found.shape != output[rows].shape or not np.isfinite(found).all():
            raise InputError(
                f"The network must give {2 * CLASSES} finite numbers for each segment, as that of "
                "load_network() does. Check its last layer, and that its training did not diverge."
            )
        output[rows] = found
    return output


def _batches(length: np.ndarray) -> Iterator[np.ndarray]:
    """Longest first, so that a batch holds like lengths and little padding."""
    order = np.argsort(-length, kind="stable")
    while len(order):
        size = _BATCH_STEPS // length[order[0]]
        yield order[:size]
        order = order[size:]
