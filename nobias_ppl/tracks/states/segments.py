"""The stays of each track in the states of a fit, with each molecule's own K and exponent."""

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.filmed_motion import (
    FilmedMotion,
    allows_memory,
    filmed_motions,
    relative_errors,
)
from nobias_ppl.tracks.states.molecules import LONGEST_LINK, Molecules, noise_levels, own_motion
from nobias_ppl.tracks.states.own_labels import own_probabilities

_MOST_ROUNDS = 4
_SETTLED = 0.005  # the share of labels that a round may still change
_WEIGHT_OF_FITTED_RATES = 50  # in steps from each state
_FRAMES_TO_MOVE = 10


def segment_table(idata: xr.DataTree) -> pd.DataFrame:
    """One row for each stay of a track in a state, as in ``segments.csv``.

    A segment starts on the frame where the last one ends, and together they cover the track. A
    track with no step in the fit has none. Where the molecules of a state differ, the steps are
    labelled again with each molecule's own motion, so a few may differ from ``steps.csv``.

    Returns:
        The columns `file`, `track`, `first_frame`, `last_frame`, `state`, `motion`, `K` and
        `exponent`. The last two are the molecule's own, shrunk toward its state's, and its MSD
        along one axis is 2 K t^exponent. `motion` is the state's, but "immobile" where the molecule
        moves less than one localization error over the stay, or over ten frames if that is longer,
        and "fractional" if the molecules of a Brownian state clearly differ in their exponents.
    """
    tracks, steps = Tracks.from_dataset(idata["tracks"]), idata["steps"].to_dataset()
    steps = steps.isel(step=np.argsort(steps["point"].to_numpy()))
    states = filmed_motions(idata, tracks)
    point = steps["point"].to_numpy()
    label = steps["probability"].transpose("step", "state").to_numpy().argmax(axis=1)
    trusted = np.zeros(len(tracks.frames), bool)
    trusted[point] = np.asarray(steps.get("wrong_link", 0)) < 0.5
    trusted[:-1] &= np.diff(tracks.frames) <= LONGEST_LINK

    def links_in_states(label: np.ndarray) -> list[np.ndarray]:
        """Without those beside a switch, which may hold some of the other state's motion."""
        switch = (np.diff(label) != 0) & (np.diff(point) == 1)
        clean = trusted[point] & ~np.append(switch, False) & ~np.append(False, switch)
        return [point[clean & (label == k)] for k in range(len(states))]

    errors = relative_errors(idata, tracks)
    if "error_spread" in idata["states"] and (spread := _mean(idata, "error_spread")) > 0.02:
        levels = noise_levels(tracks, links_in_states(label), errors, states, float(spread))
        errors = errors * levels[tracks.track_of_point, None]

    def estimate(label: np.ndarray) -> list[Molecules]:
        pairs = zip(links_in_states(label), states, strict=True)
        return [
            own_motion(tracks, own, errors, state, allows_memory(idata)) for own, state in pairs
        ]

    molecules = estimate(label)
    if len(states) > 1 and any(own.exponents_differ or own.sizes_differ for own in molecules):
        initial, fitted = _mean(idata, "occupancy"), _mean(idata, "transition_matrix")
        transition = fitted
        for _ in range(_MOST_ROUNDS):
            found = own_probabilities(
                tracks, trusted, errors, states, molecules, initial, transition
            )
            before, label = label, found[point].argmax(axis=1)
            molecules, transition = estimate(label), _recounted(fitted, point, label)
            if np.mean(label != before) < _SETTLED:
                break
    return _table(tracks, point, label, states, molecules)


def _recounted(fitted: np.ndarray, point: np.ndarray, label: np.ndarray) -> np.ndarray:
    """The labels' transition matrix. Some fitted switches only stood in for unlike molecules."""
    counts, joined = _WEIGHT_OF_FITTED_RATES * fitted, np.diff(point) == 1
    np.add.at(counts, (label[:-1][joined], label[1:][joined]), 1)
    return counts / counts.sum(axis=1, keepdims=True)


def _mean(idata: xr.DataTree, name: str) -> np.ndarray:
    """The posterior mean, kept positive so that no path through the states is impossible."""
    return np.maximum(idata["states"][name].mean(("chain", "draw")).to_numpy(), 1e-9)


def _table(
    tracks: Tracks,
    point: np.ndarray,
    label: np.ndarray,
    states: list[FilmedMotion],
    molecules: list[Molecules],
) -> pd.DataFrame:
    """Links that the fit left out, such as long gaps, join the stay before them."""
    track = tracks.track_of_point[point]
    new_track = np.diff(track, prepend=-1) != 0
    opens = new_track | (np.diff(label, prepend=-1) != 0)
    track, label, new_track = track[opens], label[opens], new_track[opens]
    first = np.where(new_track, tracks.starts[track], point[opens])
    last = np.where(np.roll(new_track, -1), tracks.starts[track + 1] - 1, np.roll(first, -1))
    duration = np.maximum(tracks.frames[last] - tracks.frames[first], _FRAMES_TO_MOVE)

    motion, (size, exponent) = np.empty(len(track), object), np.empty((2, len(track)))
    for k, (state, own) in enumerate(zip(states, molecules, strict=True)):
        rows = label == k
        size[rows], exponent[rows] = own.size[track[rows]], own.exponent[track[rows]]
        lags = duration[rows].astype(float)
        moved = size[rows] * (state.curve(lags) if state.curve else lags ** exponent[rows])
        kind = "fractional" if own.exponents_differ else state.motion
        motion[rows] = np.where(moved < state.error[0] ** 2, "immobile", kind)
    return pd.DataFrame(
        {
            "file": tracks.files[track],
            "track": tracks.names[track],
            "first_frame": tracks.frames[first],
            "last_frame": tracks.frames[last],
            "state": label,
            "motion": motion,
            "K": size / (2 * tracks.frame_interval**exponent),
            "exponent": exponent,
        }
    )
