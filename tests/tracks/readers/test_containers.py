"""Workbooks, Parquet, MATLAB 7.3, and the formats of Icy and MINFLUX."""

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

UM = {"unit": "um", "frame_interval": 0.02}
XY = ["x", "y"]


@pytest.mark.parametrize("write", [pd.DataFrame.to_excel, pd.DataFrame.to_parquet])
def test_a_table_in_another_container(walks, tmp_path, write):
    table, path = walks(n=3), tmp_path / "cell.xlsx"
    write(table, path)
    tracks = read_tracks(path, **UM)
    np.testing.assert_allclose(tracks.positions, table[XY])
    assert list(tracks.names) == ["0", "1", "2"]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cell.xlsx.*damaged"):
        read_tracks(path, **UM)


def test_a_worksheet_is_found_or_asked_for(walks, tmp_path):
    path = tmp_path / "cells.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"laser": [640], "power": [20]}).to_excel(book, sheet_name="Notes")
        walks(n=2).to_excel(book, sheet_name="Cell 1", startrow=3, startcol=2, index=False)
    assert read_tracks(path, **UM).n_tracks == 2
    with pd.ExcelWriter(path, mode="a") as book:
        walks(n=3).to_excel(book, sheet_name="Cell 2")
    with pytest.raises(InputError, match="'Cell 1', 'Cell 2'.*--worksheet"):
        read_tracks(path, **UM)
    assert read_tracks(path, worksheet="Cell 2", **UM).n_tracks == 3


def test_a_stray_cell_cannot_exhaust_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(tmp_path / "cell.xlsx")
    with pytest.raises(InputError, match="XFD1048576"):
        read_tracks(tmp_path / "cell.xlsx", **UM)


def save_v73(path, variables):
    """As MATLAB does: arrays transposed, and cells and struct arrays through references."""

    def put(group, name, value, kind=b"cell"):
        if isinstance(value, dict):
            item, kind = group.create_group(name), b"struct"
            for field, entries in value.items():
                put(item, field, entries, None)
        elif isinstance(value, list):
            store = file.require_group("#refs#")
            references = [[put(store, str(len(store)), entry).ref] for entry in value]
            item = group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value).T), b"double"
        if kind:
            item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


PATHS = [np.array([[1.5, 2.5], [1.25, 2.0], [3.0, 4.5]]), np.array([[7.5, 8.0]])]
FRAMES = [np.array([1.0, 2, 3]), np.array([1.0])]
SPOTS = [np.pad(path, ((0, 0), (0, 6))).ravel() for path in PATHS]
EVENTS = [np.array([[1, 1, 1, np.nan], [len(path), 2, 1, np.nan]]) for path in PATHS]
MATRIX = np.column_stack([[1, 2, 3, 1], np.vstack(PATHS), [1, 1, 1, 2]])
V73 = {
    "Spot-On": {"trackedPar": {"xy": PATHS, "Frame": FRAMES}},
    "vbSPT": {"finalTraj": PATHS, "timestep": 0.02},
    "u-track": {"tracksFinal": {"tracksCoordAmpCG": SPOTS, "seqOfEvents": EVENTS}},
    "SMALL-LABS": {"tracks": MATRIX, "fits": {"frame": np.ones(4)}},
}


@pytest.mark.parametrize("program", V73)
def test_matlab_73(tmp_path, program):
    save_v73(tmp_path / "cell.mat", V73[program])
    tracks = read_tracks(tmp_path / "cell.mat", **UM)
    np.testing.assert_array_equal(tracks.positions, np.vstack(PATHS))
    assert list(tracks.frames) == [1, 2, 3, 1]


def test_icy_virtual_detections_are_gaps_and_negative_ids_are_tracks(tmp_path):
    spots = "".join(
        f'<detection t="{t}" x="{t}.5" y="{t * t}.5" z="0" type="{1 + (t == 2)}"/>'
        for t in range(5)
    )
    path = tmp_path / "tracks.xml"
    path.write_text(f'<root><trackgroup><track id="-17">{spots}</track></trackgroup></root>')
    assert list(read_tracks(path, pixel_size=0.1, frame_interval=0.02).frames) == [0, 1, 3, 4]


def test_minflux_is_cut_where_a_wait_is_no_whole_number_of_cycles(walks):
    waits = np.tile([1, 1, 1, 2, 1, 1, 1.5, 1, 1, 1], 2) * 5e-4
    table = walks(n=1).rename(columns={"track": "tid", "x": "loc_x", "y": "loc_y"})
    table[["loc_x", "loc_y"]] *= 1e-7
    tracks = read_tracks(table.drop(columns="frame").assign(tim=waits.cumsum()), unit="m")
    assert tracks.frame_interval == pytest.approx(5e-4)
    assert (list(tracks.starts), len(tracks.steps)) == ([0, 6, 16, 20], 15)
    np.testing.assert_allclose(tracks.positions, walks(n=1)[XY] / 10)


def test_an_error_cell_is_no_blank(walks, tmp_path):
    walks(n=2).to_excel(path := tmp_path / "cell.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    book.active["C5"] = "#REF!"
    book.save(path)
    with pytest.raises(InputError, match="'#REF!' in line 5"):
        read_tracks(path, **UM)


def test_icy_segments_are_joined_by_their_links(tmp_path):
    def segment(name, frames):
        spots = "".join(f'<detection t="{t}" x="{t * t}.5" y="{name}.5"/>' for t in frames)
        return f'<track id="{name}">{spots}</track>'

    tracks = segment(7, [3, 4]) + segment(8, [0, 1]) + segment(9, [0, 1, 2])
    links = '<linklist><link from="9" to="7"/></linklist>'
    (tmp_path / "icy.xml").write_text(f"<root><trackgroup>{tracks}</trackgroup>{links}</root>")
    read = read_tracks(tmp_path / "icy.xml", pixel_size=0.1, frame_interval=0.02)
    assert (list(read.frames), list(read.starts)) == ([0, 1, 2, 3, 4, 0, 1], [0, 5, 7])


def test_mtrackj_adds_its_offset_and_leaves_out_hidden_tracks(tmp_path):
    points = "Point 1 1.5 2.5 1.0 1.0 1.0\nPoint 2 1.75 2.25 1.0 2.0 1.0\n"
    (tmp_path / "tracks.mdf").write_text(
        "MTrackJ 1.5.1 Data File\nOffset 10 20 0 5 0\nAssembly 1 FF0000\nCluster 1 FF0000\n"
        f"Track 1 FF0000 false\n{points}Track 2 FF0000 true\n{points}End of MTrackJ Data File\n"
    )
    read = read_tracks(tmp_path / "tracks.mdf", **UM)
    assert (list(read.names), list(read.frames)) == (["2"], [6, 7])
    np.testing.assert_array_equal(read.positions, [[11.5, 22.5], [11.75, 22.25]])
