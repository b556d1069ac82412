"""Lengths in µm, or else a warning at the top."""

import numpy as np
import pytest
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks

XY = ["x", "y"]
PIXELS = {"pixel_size": 0.16, "frame_interval": 0.02}


def in_micrometres(table):
    return table.rename(columns={"x": "x [µm]", "y": "y [µm]"})


def test_rescaling_a_file_in_micrometres_is_a_warning(walks):
    (warning,) = read_tracks(in_micrometres(walks()), **PIXELS).warnings
    assert "already in µm" in warning and "--pixel-size 0.16" in warning


def test_among_pooled_files_the_pixel_size_is_for_those_in_pixels(walks):
    table = walks(n=5)
    tracks = read_tracks([in_micrometres(table), table], **PIXELS)
    np.testing.assert_allclose(tracks.positions, np.vstack([table[XY], 0.16 * table[XY]]))
    np.testing.assert_allclose(tracks.file_positions(), np.vstack([table[XY]] * 2))


@pytest.mark.parametrize("option", [{}, {"pixel_size": 0.16}, {"unit": "um"}])
def test_pixel_and_micrometre_columns_agree_and_errors_stay_in_pixels(walks, option):
    table = walks(n=5).assign(ep=0.1)
    table = table.assign(x_um=0.16 * table["x"], y_um=0.16 * table["y"])
    tracks = read_tracks(table, frame_interval=0.02, **option)
    np.testing.assert_allclose(tracks.positions, table[["x_um", "y_um"]])
    assert tracks.errors is None or np.allclose(tracks.errors, 0.016)
    assert tracks.warnings == ()


@pytest.mark.parametrize(
    ("scale", "options", "suspect"),
    [
        (1, {"pixel_size": 160}, "give 0.16"),
        (1, {"unit": "nm"}, "too small"),
        (1e-6, {"unit": "um"}, "too small"),
        (1e3, {"unit": "um"}, "too large"),
        (1, {"unit": "um", "frame_interval": 20}, "--frame-interval 0.02"),
        (1, {"unit": "um", "localization_error": 30}, "--localization-error"),
    ],
)
def test_impossible_tracks_name_the_unit(walks, scale, options, suspect):
    table = walks()
    table[XY] *= scale
    (warning,) = read_tracks(table, **{"frame_interval": 0.02} | options).warnings
    assert "unit" in warning and suspect in warning


def test_z_in_another_unit_is_asked_for(walks):
    table = walks(n=5).assign(z=160 * walks(n=5, seed=1)["x"])
    with pytest.raises(InputError, match="z has no stated unit.*--z-unit"):
        read_tracks(table, dims=3, unit="um", frame_interval=0.02)
    with pytest.raises(InputError, match="--slice-spacing"):
        read_tracks(table, dims=3, **PIXELS)
    for option, scale in (
        ({"z_unit": "nm"}, 1e-3),
        ({"z_unit": "px"}, 0.16),
        ({"slice_spacing": 2}, 2),
    ):
        tracks = read_tracks(table, dims=3, **option, **PIXELS)
        np.testing.assert_allclose(tracks.positions[:, 2], table["z"] * scale)


def test_warnings_covariates_and_file_units_are_stored(walks, tmp_path):
    table = walks(velocity=(0.5, 0)).assign(**{"a/b": "edge", "signal": np.arange(2000)})
    tracks = read_tracks(table[::-1], covariates=["a/b", "signal"], **PIXELS)
    tracks.to_dataset().to_netcdf(tmp_path / "tracks.nc")
    stored = Tracks.from_dataset(xr.load_dataset(tmp_path / "tracks.nc"))
    assert stored.warnings == tracks.warnings != ()
    assert stored.fingerprint() == tracks.fingerprint()
    np.testing.assert_array_equal(stored.covariates["signal"], range(2000))
    np.testing.assert_allclose(stored.file_positions(), table[XY])
