"""Small residence experiments."""

from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.residence.read import stays_of
from nobias_ppl.tracks.residence.simulate import simulate_residence

TWO_CLASSES = ([1.5, 20], [0.7, 0.3])


def simulated_tracks(conditions, intervals=(0.5,), **options):
    """Each cell's tracks, and its condition."""
    cells = simulate_residence(conditions, intervals, **{"n_cells": 1, "random_seed": 0} | options)
    tracks = [
        read_tracks(table, unit="um", frame_interval=dt, keep_drift=True) for _, dt, table in cells
    ]
    return tracks, [name for name, _, _ in cells]


def simulated_stays(classes=TWO_CLASSES, **options):
    return stays_of(*simulated_tracks({"H2B": None, "WT": classes}, **options), control="H2B")
