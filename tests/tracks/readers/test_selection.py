"""A range of frames, and a mask."""

import argparse

import numpy as np
import pandas as pd
import pytest
import tifffile

from nobias_ppl.cli.track_options import add_track_options, track_keywords
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

# In pixels. The mask holds columns 2 to 5 of rows 0 and 1, and the track leaves it in frame 2.
X, Y = [1.6, 3.2, 5.6, 5.4, 4.1, 2.2], [0.1, 1.4, 0.3, -0.4, 1.2, 1.6]
TABLE = pd.DataFrame({"track": 7, "frame": range(6), "x": X, "y": Y, "signal": range(6)})
IN_UM = TABLE.assign(x=TABLE["x"] * 0.16, y=TABLE["y"] * 0.16)
PIXELS, UM = {"pixel_size": 0.16, "frame_interval": 0.02}, {"unit": "um", "frame_interval": 0.02}
LABELS = np.zeros((4, 8), np.uint16)
LABELS[:2, 2:6] = 3


@pytest.fixture
def mask(tmp_path):
    tifffile.imwrite(tmp_path / "mask.tif", LABELS)
    return tmp_path / "mask.tif"


def test_a_track_is_cut_where_it_leaves_the_mask(mask):
    tracks = read_tracks(TABLE, mask=mask, covariates="signal", **PIXELS)
    assert list(tracks.frames) == list(tracks.covariates["signal"]) == [0, 1, 3, 4]
    assert (list(tracks.names), list(tracks.links)) == (["7_part1", "7_part2"], [0, 2])


def test_tracks_in_micrometres_need_the_scale_of_the_mask(mask):
    with pytest.raises(InputError, match="--mask-pixel-size"):
        read_tracks(IN_UM, mask=mask, **UM)
    assert list(read_tracks(IN_UM, mask=mask, mask_pixel_size=0.16, **UM).frames) == [0, 1, 3, 4]
    tifffile.imwrite(mask, LABELS, imagej=True, resolution=(6.25, 6.25), metadata={"unit": "um"})
    assert list(read_tracks(IN_UM, mask=mask, **UM).frames) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (0 * LABELS, "no spot lies inside"),
        (LABELS + 100, "no label image"),
        (np.stack([LABELS] * 2), "one plane"),
    ],
)
def test_bad_masks_are_refused(mask, image, cause):
    tifffile.imwrite(mask, image)
    with pytest.raises(InputError, match=cause):
        read_tracks(TABLE, mask=mask, **PIXELS)


@pytest.mark.parametrize(("text", "kept"), [("1:3", [1, 2, 3]), ("4:", [4, 5]), (":1", [0, 1])])
def test_a_range_of_frames_includes_its_ends(text, kept):
    add_track_options(parser := argparse.ArgumentParser())
    keywords = track_keywords(parser.parse_args(["--frames", text]))
    assert list(read_tracks(TABLE, **keywords | PIXELS).frames) == kept


def test_an_empty_range_names_the_frames_of_the_file():
    with pytest.raises(InputError, match="--frames.*0 to 5"):
        read_tracks(TABLE, frames=(10, 20), **PIXELS)


@pytest.mark.parametrize(
    ("image", "saving"),
    [
        (LABELS, {"compression": "lzw"}),
        (LABELS > 0, {}),
        (LABELS.astype(np.uint8), {"imagej": True, "photometric": "miniswhite"}),
    ],
)
def test_masks_as_programs_save_them(mask, image, saving):
    tifffile.imwrite(mask, image, **saving)
    tracks = read_tracks(TABLE, mask=mask, **PIXELS)
    assert (list(tracks.frames), tracks.warnings) == ([0, 1, 3, 4], ())


def test_an_ome_mask_states_its_scale(mask):
    tifffile.imwrite(mask, LABELS, ome=True, metadata={"PhysicalSizeX": 0.16})
    assert list(read_tracks(IN_UM, mask=mask, **UM).frames) == [0, 1, 3, 4]


def test_mosaic_puts_the_centres_of_pixels_at_a_half(mask):
    table = TABLE.assign(x=TABLE["x"] + 0.5, y=TABLE["y"] + 0.5, m0=1.0)
    tracks = read_tracks(table.rename(columns={"track": "Trajectory"}), mask=mask, **PIXELS)
    assert list(tracks.frames) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("image", "suspect"),
    [
        (np.pad(np.zeros((9, 9), np.uint8), 11, constant_values=1), "may be inverted"),
        (np.pad(np.ones((60, 60), np.uint8), 10), "beyond every spot"),
        (np.pad(np.ones((40, 10), np.uint8), 2), "transposed"),
    ],
)
def test_a_mask_that_does_not_fit_the_movie_is_a_warning(walks, mask, image, suspect):
    tifffile.imwrite(mask, image)
    assert suspect in read_tracks(walks(), mask=mask, **PIXELS).warnings[0]
