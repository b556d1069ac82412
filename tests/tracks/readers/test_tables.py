"""Track tables as trackers write them, and as people save them again."""

import gzip

import numpy as np
import pandas as pd
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

UNITS = {"unit": "um", "frame_interval": 0.01}
ROWS = [(2, 0, 1.5, 2.25), (2, 1, 1.75, -2.5), (2, 3, 2.0, 2.0), (2, 4, 2.5, 1.0)]
ROWS += [(10, 7, 1200.5, 0.5), (10, 8, 1201.0, 0.25)]
POSITIONS = np.array(ROWS)[:, 2:]


def table(header="track,frame,x,y", row="{track},{frame},{x},{y}", rows=ROWS):
    lines = [
        row.format(track=track, frame=frame, x=x, y=y, ms=60 * frame, s=0.06 * frame, n=n)
        for n, (track, frame, x, y) in enumerate(rows)
    ]
    return "\n".join([header, *lines]).lstrip("\n") + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "cell.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tracks(path, **options)

    return read


def assert_is_the_sample(tracks, scale=1.0):
    assert list(tracks.names) == ["2", "10"]
    assert list(tracks.starts) == [0, 4, 6]
    assert list(tracks.frames) == [0, 1, 3, 4, 7, 8]
    np.testing.assert_allclose(tracks.positions, POSITIONS * scale)


SEMICOLONS = table().replace(",", ";").replace(".", ",")
RESAVED = {
    "clean": table(),
    "tabs": table().replace(",", "\t"),
    "aligned": table().replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "decimal commas and tabs": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": table(row='{track},{frame},"{x}","{y}"').replace(".", ","),
    "thousands": table().replace("1200.5", '"1,200.5"'),
    "thousands with decimal commas": SEMICOLONS.replace("1200,5", "1.200,5"),
    "windows": "\ufeff" + table().replace("\n", "\r\n"),
    "old mac": table().replace("\n", "\r"),
    "letter case and padding": table(" Track , FRAME , X , Y ").replace(",", " , "),
    "title": "Cell 3, day 2,,\n\n# exported\n" + table(),
    "empty rows": table().replace("\n", "\n,,,\n\n"),
    "trailing separator": table(row="{track},{frame},{x},{y},"),
    "no last newline": table().strip(),
    "rows reversed": table(rows=ROWS[::-1]),
    "float ids and frames": table(row="{track}.0,{frame}.0,{x},{y}"),
    "numpy": table("# track frame x y", "{track:.18e} {frame:.18e} {x:.18e} {y:.18e}"),
    "R row names": table('"track","frame","x","y"', '"{n}",{track},{frame},{x},{y}'),
    "typographic minus": table().replace("-", "−"),
    "unlinked spots": table() + "None,1,5,5\n,1,6,6\n-1,1,7,7\n-1,1,8,8\nNaN,2,9,9\n",
    "NaN rows": table() + "2,2,NaN,NaN\n10,9,,\n10,,1,1\n",
    "true states": table("track,frame,x,y,state", "{track},{frame},{x},{y},1"),
    "clock times": table("track,frame,time,x,y", "{track},{frame},12:00:0{n},{x},{y}"),
    "gzip": gzip.compress(table().encode()),
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_table_gives_the_same_tracks(read, name):
    assert_is_the_sample(read(RESAVED[name], **UNITS))


def test_frames_0_1_3_4_make_two_steps_and_a_gap(read):
    tracks = read(table(rows=ROWS[:4]), **UNITS)
    assert list(tracks.steps) == [0, 2]
    assert list(tracks.links) == [0, 1, 2]


@pytest.mark.parametrize("typed", ["２", "２．０"])
def test_an_id_in_full_width_digits_is_that_number(read, typed):
    tracks = read(table(rows=[(typed, *ROWS[0][1:]), *ROWS[1:]]), **UNITS)
    assert tracks.names.tolist() == ["2", "10"]


def test_notes_count_what_was_dropped(read):
    notes = " ".join(read(RESAVED["unlinked spots"] + "2,2,,\n", **UNITS).notes)
    assert "5 unlinked spots" in notes
    assert "1 row with no position" in notes


KEYS = "LABEL,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME"
NAMES = "Label,Track ID,Quality,X,Y,Z,T,Frame"
SPOT = "ID{n},{track},9,{x},{y},0,{ms},{frame}"
PALMTRACER = (
    "Width\tHeight\tnb_Planes\tnb_Tracks\tPixel_Size(um)\tFrame_Duration(s)\tGaussian_Fit\n"
    "64\t64\t9\t2\t0.16\t0.06\tNone\nTrack\tPlane\tCentroidX(px)\tCentroidY(px)\tCentroidZ(um)"
)
MOSAIC_REPORT = "% Configuration:\n%%\t 2nd column: x coordinate top-down(pixel)\n" + "".join(
    table(f"%% Trajectory {track}", "{frame} {x} {y} 0.0 3.1", [r for r in ROWS if r[0] == track])
    for track in (2, 10)
)
INTERVAL, PIXELS = {"frame_interval": 0.06}, {"frame_interval": 0.06, "pixel_size": 0.16}
PROGRAMS = {
    "TrackMate 7": (
        table(f"{KEYS}\n{NAMES}\n{NAMES}\n,,(quality),(µm),(µm),(µm),(ms),", SPOT),
        {},
        1,
    ),
    "TrackMate, code page": (table(f"{NAMES}\n,,,(µm),(µm),,(ms),", SPOT).encode("cp1252"), {}, 1),
    "TrackMate, pixels": (table(f"{KEYS}\n,,,(pixel),(pixel),,(frame),", SPOT), PIXELS, 0.16),
    "TrackMate 3": (table(KEYS, SPOT), {"unit": "um", **INTERVAL}, 1),
    "Spot-On": (table(",frame,t,trajectory,x,y", "{n},{frame},{s},{track},{x},{y}"), {}, 1),
    "trackpy": (table("y,x,size,frame,particle", "{y},{x},2,{frame},{track}"), PIXELS, 0.16),
    "AnDi": (table("traj_idx,frame,x,y"), PIXELS, 0.16),
    "MOSAIC": (table(" ,Trajectory,Frame,x,y", "{n},{track},{frame},{x},{y}"), PIXELS, 0.16),
    "MOSAIC report": (MOSAIC_REPORT, PIXELS, 0.16),
    "swift": (
        table(
            'id,frame,"x [nm]","y [nm]",dt,id,seg.id,track.id', "{n},{frame},{x},{y},1,0,0,{track}"
        ),
        INTERVAL,
        1e-3,
    ),
    "PALMTracer": (table(PALMTRACER, " {track}\t {frame}\t {x}\t {y}\t 0"), {}, 0.16),
    "Imaris": (
        table(
            " \nPosition\n ===== \nPosition X,Position Y,Unit,Time,TrackID,ID,",
            "{x},{y},um,{frame},{track},{n},",
        ),
        INTERVAL,
        1,
    ),
    "times only": (table("track,time_ms,x_nm,y_nm", "{track},{ms},{x},{y}"), {}, 1e-3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_is_calibrated_by_what_its_file_states(read, name):
    content, options, scale = PROGRAMS[name]
    tracks = read(content, **options)
    assert_is_the_sample(tracks, scale)
    assert tracks.frame_interval == pytest.approx(0.06)


@pytest.mark.parametrize(
    ("unit", "time"), [("(frame)", "{frame}"), ("(sec)", "{frame}"), ("", "{ms}")]
)
def test_uncalibrated_time_asks_for_the_interval(read, unit, time):
    content = table(f"{KEYS}\n,,,(micron),(micron),,{unit},", SPOT.replace("{ms}", time))
    with pytest.raises(InputError, match="cell.csv.*--frame-interval"):
        read(content)


def test_options_override_the_file(read):
    tracks = read(PROGRAMS["TrackMate 7"][0], pixel_size=0.1, frame_interval=0.5, exposure=0)
    assert_is_the_sample(tracks, 0.1)
    assert (tracks.frame_interval, tracks.exposure) == (0.5, 0)


def test_z_keeps_its_own_unit(read):
    tracks = read(table(PALMTRACER, "{track}\t{frame}\t{x}\t{y}\t{n}"), dims=3)
    np.testing.assert_allclose(tracks.positions, np.column_stack([0.16 * POSITIONS, range(6)]))


def test_one_dimension_needs_no_y(read):
    tracks = read(table("track,frame,x", "{track},{frame},{x}"), dims=1, **UNITS)
    np.testing.assert_array_equal(tracks.positions, POSITIONS[:, :1])


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", "x,y,-,frame,track"),
        ("", "track=5,frame=4,x=1,y=2"),
        ("a,b,c,d,e", "track=e,frame=d,x=a,y=b"),
        ("a,b,c,d,e", "e,d,a,b"),
        ("x,y,track,frame,e", {"track": "e"}),
    ],
)
def test_columns_option(read, header, columns):
    content = table(header, "{x},{y},{n},{frame},{track}")
    assert_is_the_sample(read(content, columns=columns, **UNITS))


def test_large_ids_stay_apart(read):
    ids = [1_000_094_185, 1_000_094_186, 2**60, 2**60 + 1]
    rows = [(track, frame, frame, 0) for track in ids for frame in (0, 1)]
    assert list(read(table(rows=rows) + ",3,1,1\n", **UNITS).names) == list(map(str, ids))


def test_a_huge_frame_number_is_one_gap(read):
    tracks = read(table() + "10,1000000000,1,1\n", **UNITS)
    assert len(tracks.frames) == 7
    assert tracks.frames[-1] == 10**9


def test_movies_joined_in_one_table_stay_apart(read):
    tracks = read("file,track,frame,x,y\na,0,0,0,0\na,0,1,1,1\nb,0,2,5,5\nb,0,3,6,6\n", **UNITS)
    assert list(tracks.names) == ["a:0", "b:0"]
    assert len(tracks.steps) == 2


def test_per_point_errors_are_scaled_and_bad_ones_not_used(read):
    content = table("trajectory,frame,x,y,y_err,x_err", "{track},{frame},{x},{y},0.2,0.1")
    content = content.replace("0.2,0.1", "0.2,-3", 1)
    np.testing.assert_allclose(read(content, **PIXELS).errors, [[0.016, 0.032]] * 6)
    assert read(content, localization_error=0.02, **PIXELS).errors is None
    negative = table("particle,frame,x,y,ep", "{track},{frame},{x},{y},-0.1")
    assert read(negative, **PIXELS).errors is None


def test_two_files_that_both_hold_track_0_stay_apart(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text("track,frame,x,y\n0,0,0,0\n0,1,1,1\n")
    paths[1].write_text("track,frame,x,y\n0,2,5,5\n0,3,6,6\n")
    tracks = read_tracks(paths, **UNITS)
    assert list(tracks.names) == ["0", "0"]
    assert list(tracks.files) == list(map(str, paths))
    assert list(tracks.steps) == [0, 2]
    assert tracks.checksum != read_tracks(paths[0], **UNITS).checksum
    with pytest.raises(InputError, match="given twice"):
        read_tracks([paths[0], paths[0]], **UNITS)


def test_files_of_different_intervals_are_not_pooled():
    frame = pd.DataFrame({"track": 0, "t [s]": [0, 0.1], "x": [0, 1], "y": 0})
    with pytest.raises(InputError, match="DataFrame 2.*0.2 s.*0.1 s"):
        read_tracks([frame, frame * 2], unit="um")


@pytest.mark.parametrize("drop", [False, True])
def test_a_data_frame_indexed_by_frame_is_left_unmodified(drop):
    frame = pd.DataFrame(ROWS[::-1], columns=["particle", "frame", "x", "y"])
    frame = frame.astype({"frame": np.uint8}).set_index("frame", drop=drop)
    before = frame.copy(deep=True)
    assert_is_the_sample(read_tracks(frame, **UNITS))
    pd.testing.assert_frame_equal(frame, before)


LONG = table(rows=[(1, frame, frame, 0.5) for frame in range(600)])
REFUSED = [
    ("", {}, "empty"),
    ("track,frame,x,y\n", {}, "no rows"),
    (b"PK\3\4\0\0\0", {}, "workbook"),
    (table().encode("utf-16"), {}, "UTF-16"),
    (gzip.compress(table().encode())[:-9], {}, "truncated"),
    (table() + "10,9,12", {}, "truncated"),
    (table() + '10,9,1,"2\n', {}, "quotation mark"),
    (table(""), {}, "no header.*--columns"),
    ("gene,a,b\nACTB,1,2\n", {}, "no column for track or x or frame"),
    ("TRACK_ID,SPOT_SOURCE_ID,SPEED\n0,1,2\n", {}, "table of spots"),
    ("id,frame,x,y\n1,1,1,1\n2,2,2,2\n", {}, "Link the spots"),
    (table("track,frame,x,x"), {}, "could both be x"),
    (table() + "\n10,9,oops,1\n", {}, "'x' holds 'oops' in line 9"),
    (table().replace("1.5", "oops"), {}, "'oops' in line 2"),
    (table() + "10,9,inf,1\n", {}, "'inf' in line 8"),
    (table() + "#REF!,9,1,1\n", {}, "track id is '#REF!'"),
    (table() + "10,9,1e300,1\n", {}, "track '10' has x"),
    (table() + "10,8.5,1,1\n", {}, "whole number"),
    (table() + "10,8,1,1\n", {}, "track '10' has two spots in frame 8"),
    (table() + table(), {}, "line 8"),
    (table().replace(".", ","), {}, "line 2 has 6 cells"),
    (LONG + "1,600,1,5,2,5\n", {}, "line 602 has 6 cells"),
    (table().replace(",", " ") + "9 1 1\n", {}, "line 8 has 3 cells"),
    ("track\tframe\tx\ty\n1\t1\t1,200\t1,300\n1\t2\t1,250\t1,350\n", {}, "decimals or thousands"),
    ('track,frame,x,y\n1,1,"1,200","1,300"\n1,2,"1,250","1,350"\n', {}, "could mark decimals"),
    (SEMICOLONS + "10;9;1.5;1\n", {}, "'1.5' in line 8"),
    (table(row="None,{frame},{x},{y}"), {}, "unlinked spots.*leaves none"),
    (table(row="{track},{frame},,{y}"), {}, "rows that lack.*leaves none"),
    (table(row="{n},{frame},{x},{y}"), {}, "single point"),
    (table(row="{track},{ms},{x},{y}"), {}, "one frame apart"),
    ("track,t,x,y\n1,0,0,0\n1,0.1,1,1\n1,0.35,2,2\n", {}, "not evenly spaced"),
    (table(), {"unit": None}, "--unit"),
    (table(), {"unit": "px"}, "--pixel-size"),
    (table(), {"dims": 3}, "no z"),
    (table(), {"exposure": 0.02}, "longer than the frame"),
    (table(), {"columns": "x=nowhere"}, "'nowhere', which is no column"),
    (table(), {"columns": "colour=x"}, "no role 'colour'"),
]


@pytest.mark.parametrize(("content", "options", "cause"), REFUSED, ids=[r[2] for r in REFUSED])
def test_bad_input_names_the_file_and_the_cause(read, content, options, cause):
    with pytest.raises(InputError, match=f"cell.csv: .*{cause}"):
        read(content, **UNITS | options)


@pytest.mark.parametrize(
    "option",
    [
        {"frame_interval": 0},
        {"frame_interval": float("nan")},
        {"pixel_size": 0.1},
        {"exposure": -1},
        {"localization_error": float("inf")},
        {"unit": "inch"},
        {"dims": 4},
    ],
)
def test_a_bad_option_is_named(read, option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        read(table(), **UNITS | option)
