"""Small files that are modelled on other programs' exports and bug reports."""

import json
from pathlib import Path

import numpy as np
import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

CASES = Path(__file__).parents[2] / "cases"
UM, PIXELS = {"unit": "um", "frame_interval": 0.05}, {"pixel_size": 0.1, "frame_interval": 0.05}
MINFLUX = {"columns": "track,time,x,y", "unit": "m", "frame_interval": 0.0006}
KYMOGRAPH = {"dims": 1, "columns": "x=position (um),time=time (seconds)"}
# The options, and then the tracks, steps, gaps and mean squared step in µm².
READ = {
    "interpolated_gap_spots/filled.csv": (UM, 80, 1032, 255, 0.028961),
    "interpolated_gap_spots/gaps_left_open.csv": (UM, 80, 1032, 255, 0.028961),
    "picasso_z_in_nm/linked.csv": (PIXELS | {"dims": 3}, 3, 12, 0, 0.033692),
    "session_in_inches/inch.xml": ({"pixel_size": 0.1}, 3, 12, 0, 0.030042),
    "btrack_parent_as_track/one_child.csv": (UM, 3, 12, 0, 0.030042),
    "btrack_dummy_rows/tracks.csv": (UM, 3, 6, 3, 0.023567),
    "pixels_and_microns_columns/tracks.csv": (PIXELS, 3, 12, 0, 0.030042),
    "mtrackj_clusters/points.csv": ({}, 3, 12, 0, 0.030042),
    "mtrackj_mdf/tracks.mdf": (UM, 3, 12, 0, 0.030042),
    "minflux_times/traces.txt": (MINFLUX, 3, 18, 9, 0.00028),
    "icy_xml/tracks.xml": (PIXELS, 3, 12, 0, 0.030042),
    "commented_header/kymotracks.csv": (KYMOGRAPH, 3, 12, 0, 0.009183),
}


@pytest.mark.parametrize("name", READ)
def test_tracks_steps_gaps_and_their_size(name):
    options, *counts, msd = READ[name]
    tracks = read_tracks(CASES / name, **options)
    steps = np.diff(tracks.positions, axis=0)[tracks.steps]
    assert [tracks.n_tracks, len(steps), len(tracks.links) - len(steps)] == counts
    assert (steps**2).sum(axis=1).mean() == pytest.approx(msd, abs=1e-6)
    assert tracks.frame_interval == pytest.approx(options.get("frame_interval", 0.05))
    assert tracks.warnings == ()


@pytest.mark.parametrize(
    ("name", "n_tracks", "n_steps"),
    [
        ("trackmate_hidden_and_unlinked/hidden.csv", 4, 36),
        ("trackmate_hidden_and_unlinked/unlinked.csv", 4, 36),
        ("nobias_struct_array/data.mat", 30, 300),
        ("small_labs_v73/movie_fits.mat", 5, 45),
    ],
)
def test_inspect_counts(capsys, name, n_tracks, n_steps):
    assert main(["inspect", str(CASES / name), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["n_tracks"], facts["n_steps"]) == (n_tracks, n_steps)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("header_wider_than_rows/tracks.csv", UM, "every row has 6 cells but the header has 7"),
        ("trackmate_export_of_split_tracks/Tracks.xml", {}, "nSpots exceeds.*session"),
        ("smaug_text/tracks.txt", {}, "track,frame,-,x,y"),
        ("session_in_inches/inch.xml", {}, "inch.*--pixel-size"),
    ],
)
def test_refusals(name, options, cause):
    with pytest.raises(InputError, match=cause):
        read_tracks(CASES / name, **options)


def test_a_common_drift_is_removed_and_its_control_is_left():
    drifting, still = (
        read_tracks(CASES / "common_drift" / name, **UM)
        for name in ("drifting.csv", "no_drift.csv")
    )
    assert still.drift is None
    # 1,500 steps of 33 nm an axis fix the drift to 0.9 nm a frame. It is 20 nm.
    left = np.diff(drifting.positions - still.positions, axis=0)[still.steps]
    assert np.abs(left.mean(axis=0)).max() < 0.003
    assert np.abs(left).max() < 0.008


def test_both_placeholders_are_dropped():
    tracks = read_tracks(CASES / "sentinel_position/tracks.csv", **UM)
    assert len(tracks.frames) == 1098
    assert np.abs(np.diff(tracks.positions, axis=0)[tracks.links]).max() < 2


def test_nanometres_given_as_micrometres_name_the_unit():
    (warning,) = read_tracks(CASES / "nm_given_as_um/tracks.csv", **UM).warnings
    assert "unit is suspect" in warning and "nm" in warning
