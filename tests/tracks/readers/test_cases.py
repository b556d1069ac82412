"""Small files that are modelled on other programs' exports and bug reports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from nobias_ppl.cli.main import main
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.report.spot_table import spot_table

CASES = Path(__file__).parents[2] / "cases"
UM, PIXELS = {"unit": "um", "frame_interval": 0.05}, {"pixel_size": 0.1, "frame_interval": 0.05}
MINFLUX = {"columns": "track,time,x,y", "unit": "m", "frame_interval": 0.0006}
SLICES = PIXELS | {"dims": 3, "slice_spacing": 0.25}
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
    "dom_track_zero/results.csv": ({"frame_interval": 0.05}, 10, 90, 0, 0.006815),
    "minflux_mat_struct/run.mat": ({"unit": "m", "frame_interval": 2e-4}, 6, 114, 0, 0.00028),
    "mosaic_report_names_image_unit/report.txt": (PIXELS, 8, 88, 0, 0.015693),
    "z_in_slices_trackpy/tracks.csv": (SLICES, 20, 220, 0, 0.02981 + 0.016479),
    "levy_walks_taken_for_filled_gaps/tracks.csv": (UM, 60, 2400, 0, 0.01),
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
        ("picasso_linked_events/linked.csv", PIXELS, "len and n.*no steps"),
        ("mosaic_report_names_image_unit/report.txt", {}, "pixels of unknown size"),
        ("z_in_slices_trackpy/tracks.csv", PIXELS | {"dims": 3}, "--slice-spacing"),
        ("minflux_waits_of_two_ticks_or_more/traces.csv", {}, "MINFLUX.*--frame-interval 0.0002"),
        ("real_drift_called_transport/tracks.csv", UM, "--remove-drift.*--keep-drift"),
        ("two_channels/tracks.csv", UM, r"column channel.*\(1, 2\).*--channel"),
        ("two_channels/tracks.csv", UM | {"channel": 3}, "no channel '3'"),
        ("wrong_worksheet_read/tracks.xlsx", UM, "'all tracks'.*'n.d.' in line 7.*--worksheet"),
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


@pytest.mark.parametrize(
    ("name", "pixel_size", "n_steps", "msd", "warning"),
    [
        ("small_labs_tracks_file_mask/movie_fits_tracks.mat", 0.05, 45, 0.000234, ""),
        ("mask_drawn_on_enlarged_image/tracks.csv", 0.16, 54, 0.002381, "pixels of 0.08 µm"),
        ("mask_white_is_zero/tracks.csv", 0.1, 45, 0.001464, "inverted"),
    ],
)
def test_masks_select_the_tracks_that_they_were_drawn_on(name, pixel_size, n_steps, msd, warning):
    mask = (CASES / name).with_name("mask.tif")
    tracks = read_tracks(CASES / name, pixel_size=pixel_size, frame_interval=0.02, mask=mask)
    squares = (np.diff(tracks.positions, axis=0)[tracks.steps] ** 2).sum(axis=1)
    assert (len(squares), squares.mean()) == (n_steps, pytest.approx(msd, abs=1e-6))
    assert [warning in text for text in tracks.warnings] == [True] * bool(warning)


def test_a_calibrated_mask_keeps_its_own_pixel_size():
    folder = CASES / "mask_calibration_overridden"
    options = {"pixel_size": 0.16, "frame_interval": 0.02, "mask": folder / "mask.tif"}
    assert len(read_tracks(folder / "tracks.csv", **options).frames) == 824


def test_spots_lie_on_the_movie_in_napari():
    tracks = read_tracks(CASES / "napari_spots_small_labs/movie.mat", **PIXELS)
    certain = np.ones((len(tracks.steps), 1))
    steps = xr.Dataset({"point": ("step", tracks.steps), "probability": (("step", "k"), certain)})
    table = spot_table(xr.DataTree.from_dict({"tracks": tracks.to_dataset(), "steps": steps}))
    assert list(table.loc[0, ["frame", "y", "x"]]) == pytest.approx([0, 12.112, 50.2334])


def test_the_way_out_for_minflux_gives_the_true_D():
    path = CASES / "minflux_waits_of_two_ticks_or_more/traces.csv"
    tracks = read_tracks(path, unit="nm", frame_interval=2e-4)
    squares = np.diff(tracks.positions, axis=0)[tracks.steps] ** 2
    assert len(tracks.frames) == 1500
    assert squares.mean() / 4e-4 == pytest.approx(0.5, rel=3 * np.sqrt(2 / squares.size))


def test_motors_beside_free_molecules_stay_and_the_user_can_settle_a_drift():
    motors = read_tracks(CASES / "motors_removed_as_drift/tracks.csv", **UM)
    assert motors.drift is None and "--remove-drift" in motors.warnings[0]
    path = CASES / "real_drift_called_transport/tracks.csv"
    for option, speed in (("keep_drift", 0.01), ("remove_drift", 0)):
        tracks = read_tracks(path, **UM, **{option: True})
        mean = np.diff(tracks.positions, axis=0)[tracks.steps].mean(axis=0)
        assert (np.linalg.norm(mean), tracks.warnings) == (pytest.approx(speed, abs=5e-4), ())


@pytest.mark.parametrize("name", ["held_gaps_two_decimals", "interpolated_then_drift_corrected"])
def test_filled_gaps_are_found_after_rounding_or_a_drift_correction(name):
    """459 spots were filled in. About 1% of the other 3,114 look the same by chance."""
    path = CASES / name / "tracks.csv"
    assert 459 <= 3573 - len(read_tracks(path, **UM).frames) <= 459 + 31
    assert len(read_tracks(path, keep_filled=True, **UM).frames) == 3573


def test_one_channel_is_read(capsys):
    path = CASES / "two_channels/tracks.csv"
    table = pd.read_csv(path).query("channel == 2")
    np.testing.assert_allclose(read_tracks(path, channel=2, **UM).positions, table[["x", "y"]])
    assert read_tracks(path, columns="channel=", **UM).n_tracks == 80
    assert main(["inspect", str(path), "--channel", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n_localizations"] == len(table)
