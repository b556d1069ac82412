import numpy as np
import pytest
from scipy.io import savemat

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

UNITS = {"pixel_size": 1.0, "frame_interval": 0.01}
FIRST, SECOND = np.array([[1.5, 2.5], [1.0, 2.0], [3.0, 4.5]]), np.array([[7.5, 8.0], [6.0, 9.5]])
XY = np.vstack([FIRST, SECOND])
IDS, FRAMES = np.array([1, 1, 1, 2, 2]), np.array([1, 2, 4, 6, 7])


def cells(*arrays):
    cell = np.empty(len(arrays), dtype=object)
    for index, array in enumerate(arrays):
        cell[index] = array
    return cell


def structs(fields, *rows):
    return np.array(list(rows), dtype=[(name, object) for name in fields.split()])


def by_track(*columns):
    return cells(*np.split(np.column_stack(columns), [3]))


@pytest.fixture
def read(tmp_path):
    def read(variables, **options):
        savemat(tmp_path / "cell.mat", variables, do_compression=True)
        return read_tracks(tmp_path / "cell.mat", **options)

    return read


def test_spot_on_needs_no_options_and_uint8_frames_do_not_wrap(read):
    frames = [np.array([[254], [255]], np.uint8), np.array([[3]], np.uint8), np.array([[256, 258]])]
    positions = [FIRST[:2], FIRST[2:], SECOND]
    rows = [(xy, frame, frame * 0.0075) for xy, frame in zip(positions, frames, strict=True)]
    tracks = read({"trackedPar": structs("xy Frame TimeStamp", *rows), "px2micron": 0.16})
    np.testing.assert_array_equal(tracks.positions, XY)
    assert list(tracks.frames) == [254, 255, 3, 256, 258]
    assert list(tracks.steps) == [0]
    assert tracks.frame_interval == 0.0075


@pytest.mark.parametrize(
    ("variables", "columns"),
    [
        ({"trfile": np.column_stack([IDS, FRAMES, IDS, XY])}, None),
        ({"tracks": np.column_stack([FRAMES, XY, IDS]), "fits": {"row": 1}}, None),
        ({"AllTracks": by_track(IDS, FRAMES, XY[:, ::-1])}, None),
        ({"result": np.column_stack([XY, FRAMES, IDS])}, "x,y,frame,track"),
        ({"paths": by_track(FRAMES, XY)}, "frame,x,y"),
    ],
    ids=["SMAUG", "SMALL-LABS", "NOBIAS cells", "any matrix", "any cells"],
)
def test_matrices_with_frames(read, variables, columns):
    tracks = read(variables, columns=columns, **UNITS)
    np.testing.assert_array_equal(tracks.positions, XY)
    np.testing.assert_array_equal(tracks.frames, FRAMES)
    assert list(tracks.starts) == [0, 3, 5]


def test_vbspt_takes_its_timestep_and_ignores_the_true_state(read):
    variables = {"finalTraj": by_track(XY, -XY[:, 0], IDS), "timestep": 0.003}
    tracks = read(variables, unit="nm", dims=3)
    np.testing.assert_allclose(tracks.positions, np.column_stack([XY, -XY[:, 0]]) / 1000)
    assert (tracks.frame_interval, len(tracks.steps)) == (0.003, 3)


def test_vbsptu_has_variances_missing_rows_and_an_exposure(read):
    x = cells(np.insert(FIRST, 2, np.nan, axis=0), SECOND)
    variables = {"x": x, "v": cells(*(0 * a + 400 for a in x)), "y": x + 1, "dt": 0.005, "tE": 1e-3}
    tracks = read(variables, unit="nm")
    np.testing.assert_allclose(tracks.positions, XY / 1000)
    np.testing.assert_allclose(tracks.errors, 0.02)
    assert list(tracks.frames) == [1, 2, 4, 1, 2]
    assert (tracks.frame_interval, tracks.exposure) == (0.005, 0.001)


def test_nobias_steps_are_unscaled_and_broken_at_gaps(read):
    products = np.array([[1, np.nan, np.nan, 1, np.nan]] * 2)
    data = {"obs": XY.T / 4, "TrID": IDS, "obs_corr": products, "scale_factor": 4.0}
    tracks = read({"data": data}, **UNITS)
    np.testing.assert_allclose(np.diff(tracks.positions, axis=0)[tracks.steps], XY)
    assert list(tracks.names) == ["1_part1", "1_part2", "2"]


def test_nobias_positions_are_preferred_to_its_steps(read):
    data = {"obs": np.diff(FIRST, axis=0).T, "TrID": [1, 1], "tracks": FIRST[None]}
    np.testing.assert_array_equal(read({"data": data}, **UNITS).positions, FIRST)


def test_u_track_gaps_and_splits(read):
    spots = np.full((2, 5, 8), np.nan)
    for segment, offset, x in [(0, 0, 1), (0, 1, 2), (0, 2, 3), (0, 4, 4), (1, 2, 8), (1, 3, 9)]:
        spots[segment, offset] = [x, -x, 0, 100, 0.1, 0.2, 0, 5]
    events = np.array([[11, 1, 1, np.nan], [13, 1, 2, 1], [14, 2, 2, np.nan], [15, 2, 1, np.nan]])
    final = structs("tracksCoordAmpCG seqOfEvents", (spots.reshape(2, -1), events))
    tracks = read({"tracksFinal": final}, **UNITS)
    assert list(tracks.positions[:, 0]) == [1, 2, 2, 3, 4, 2, 8, 9]
    assert list(tracks.frames) == [11, 12, 12, 13, 15, 12, 13, 14]
    assert list(tracks.starts) == [0, 2, 5, 8]
    np.testing.assert_allclose(tracks.errors, [[0.1, 0.2]] * 8)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"image": np.ones((4, 4))}, "no tracks among.*'image'"),
        ({"a": cells(FIRST), "b": cells(SECOND)}, "could each hold"),
        ({"paths": cells(np.column_stack([np.arange(20) / 10, np.ones((20, 2))]))}, "--columns"),
        ({"trackedPar": structs("xy Frame", (FIRST, np.ones(2)))}, "differ in length"),
        ({"trackedPar": structs("xy Frame", ("text", "more"))}, "other shapes or types"),
        ({"finalTraj": cells(FIRST, np.array([[1, 1], [np.inf, 1]]))}, "track '2' has x = inf"),
    ],
)
def test_unusable_variables_are_refused(read, variables, cause):
    with pytest.raises(InputError, match=f"cell.mat: .*{cause}"):
        read(variables, **UNITS)


def test_truncated_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "cell.mat"
    savemat(path, {"finalTraj": cells(FIRST, SECOND)})
    whole = path.read_bytes()
    # The last 40 bytes are SECOND and its tag, which starts with the code of its type.
    damaged = whole[:-40] + b"\x0e" + whole[-39:]
    newer = whole[:124] + b"\0\2IM"
    for content, cause in [
        (whole[:-20], "truncated"),
        (damaged, "damaged"),
        (newer, "7.3 file is truncated"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_tracks(path, **UNITS)
