"""Whatever a file holds, the reader gives sound tracks or raises ``InputError``."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

UNITS = {"unit": "um", "frame_interval": 0.01}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def matlab_file():
    paths = np.empty(1, dtype=object)
    paths[0] = np.array([[1.0, 2.0], [2.5, 1.0], [0.0, 3.0]])
    stream = io.BytesIO()
    savemat(stream, {"finalTraj": paths, "timestep": 0.01}, do_compression=True)
    return stream.getvalue()


SOUND_FILES = [
    b'Title\ntrack,frame,x,y,ep\n1,0,0.5,1,.1\n1,1,"1.5",2,.1\n2,4,3,3,.2\n2,5,4,3.5,.1\n',
    b"Track ID;T;X;Y\n;(ms);(nm);(nm)\n1;0;0,5;1\n1;20;1,5;2\n1;60;3;3\n",
    b'<Tracks><particle><detection t="0" x="1" y="2"/><detection t="1" x="2" y="2"/></particle>'
    b"</Tracks>",
    b'<TrackMate><Spot ID="1" FRAME="0" POSITION_X="1" POSITION_Y="1"/><Spot ID="2" FRAME="1" '
    b'POSITION_X="2" POSITION_Y="1"/><Track TRACK_ID="0"><Edge SPOT_SOURCE_ID="1" '
    b'SPOT_TARGET_ID="2"/></Track></TrackMate>',
    b"% report\n%% Trajectory 1\n0 1.0 2.0\n1 1.5 2.5\n",
    matlab_file(),
]
ODD_CELLS = ["", "NaN", "inf", "-1", "1e400", "1e-320", "1,5", "x", '"', "True", "²", "9" * 30]
SPLINTERS = [cell.encode() for cell in [*ODD_CELLS, *",;\t\n\r <>&#.-0"]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "tracks"


def assert_sound_or_refused(source):
    try:
        tracks = read_tracks(source, **UNITS)
    except InputError as error:
        assert str(error).startswith(
            "DataFrame" if isinstance(source, pd.DataFrame) else str(source)
        )
        return
    assert np.isfinite(tracks.positions).all()
    assert tracks.frames.dtype == np.int64
    assert (np.diff(tracks.frames)[tracks.links] > 0).all()
    assert len(set(tracks.names)) == tracks.n_tracks
    assert len(tracks.steps) > 0
    assert tracks.errors is None or (tracks.errors > 0).all()


@pytest.mark.parametrize("content", SOUND_FILES, ids=range(len(SOUND_FILES)))
def test_the_files_to_damage_start_sound(path, content):
    path.write_bytes(content)
    assert read_tracks(path, **UNITS).n_tracks >= 1


@seeded
@given(
    st.sampled_from(SOUND_FILES),
    st.lists(
        st.tuples(
            st.integers(0, 300),
            st.integers(0, 8),
            st.sampled_from(SPLINTERS) | st.binary(max_size=4),
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_damaged_files(path, content, edits):
    for start, length, splinter in edits:
        start %= len(content) + 1
        content = content[:start] + splinter + content[start + length :]
    path.write_bytes(content)
    assert_sound_or_refused(path)


@seeded
@given(
    st.sampled_from(["track,frame,x,y", "track,t,x,y", "track,frame,t,x,y,z,ep,file,unit"]),
    st.lists(st.sampled_from([*"0123" * 15, *ODD_CELLS]), min_size=9, max_size=45),
    st.sampled_from(",;\t "),
)
def test_odd_cells(path, header, cells, separator):
    names = header.split(",")
    rows = [cells[at : at + len(names)] for at in range(0, len(cells) - len(names) + 1, len(names))]
    path.write_text("".join(separator.join(row) + "\n" for row in [names, *rows]), encoding="utf-8")
    assert_sound_or_refused(path)
    assert_sound_or_refused(pd.DataFrame(rows, columns=names))


@settings(seeded, max_examples=30)
@given(st.permutations(range(12)))
def test_row_order_changes_nothing(order):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12, 2)), columns=["x", "y"])
    table = table.assign(track=["b", 10, 9] * 4, frame=np.repeat([0, 1, 3, 4], 3))
    first, second = read_tracks(table, **UNITS), read_tracks(table.iloc[order], **UNITS)
    assert list(second.names) == ["9", "10", "b"]
    np.testing.assert_array_equal(first.positions, second.positions)
    assert first.checksum == second.checksum
