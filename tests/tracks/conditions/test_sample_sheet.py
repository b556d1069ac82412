"""Sample sheets as people save them, and the calibration of each row."""

import numpy as np
import pandas as pd
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.conditions.sample_sheet import read_sample_sheet, sheet_warnings
from nobias_ppl.tracks.readers.read_tracks import read_tracks


@pytest.fixture
def sheet(tmp_path):
    def sheet(text):
        (tmp_path / "sheet.csv").write_text(text, encoding="utf-8")
        return read_sample_sheet(tmp_path / "sheet.csv")

    return sheet


@pytest.mark.parametrize(
    "text",
    [
        "file,condition,pixel_size,frame_interval,exposure\na,wt,0.16,0.0075,\n",
        "File;Condition;PixelSize;Frame interval;Exposure\na;wt;0,16;0,0075;NA\n",
        "file,condition,pixel size (nm),frame_interval_ms\na,wt,160,7.5\n",
        "file,condition,pixel_size,frame_interval\na,wt,160 nm,7.5 ms\n",
    ],
)
def test_settings_are_read_in_micrometres_and_seconds(sheet, text):
    (row,) = sheet(text)
    assert (row.overrides, row.extra) == ({"pixel_size": 0.16, "frame_interval": 0.0075}, {})


def test_a_workbook_is_a_sheet(tmp_path):
    cells = {"file": ["a", "b"], "condition": [0, 10], "focal_depth": [0.7, "none"]}
    pd.DataFrame(cells).to_excel(tmp_path / "sheet.xlsx", index=False)
    rows = read_sample_sheet(tmp_path / "sheet.xlsx")
    assert [(r.condition, r.overrides["focal_depth"]) for r in rows] == [("0", 0.7), ("10", "none")]


def test_names_that_look_alike_are_one_group(sheet):
    rows = sheet("file,condition,replicate\na,wild type,1\nb,wild\u00a0type,1.0\n")
    assert {(row.condition, row.replicate) for row in rows} == {("wild type", "1")}


def test_other_columns_are_kept_and_named(sheet):
    rows = sheet("file,condition,dose\na,wt,5\n")
    assert rows[0].extra == {"dose": "5"}
    assert "'dose'" in sheet_warnings(rows)[0]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("pixle_size", "0.16", "looks like pixel_size"),
        ("dt", "0.01", "looks like frame_interval"),
        ("frame_interval (Hz)", "100", "looks like frame_interval"),
        ("pixel_size", "-1", "line 2.*positive"),
        ("exposure", "3 nm", "line 2.*seconds"),
        ("unit", "feet", "line 2.*um, nm"),
    ],
)
def test_a_setting_that_is_not_understood_is_refused(sheet, column, cell, cause):
    with pytest.raises(InputError, match=cause):
        sheet(f"file,condition,{column}\na,wt,{cell}\n")


@pytest.mark.parametrize(
    ("heading", "cells", "options", "scale"),
    [
        ("x", ",", {"pixel_size": 0.16}, 0.16),
        ("x_um", ",", {"pixel_size": 0.16}, 1),
        ("x_um", ",", {"unit": "px", "pixel_size": 0.16}, 1),
        ("x_um", ",0.1", {}, 1),
        ("x_um", "px,0.1", {}, 0.1),
        ("x", ",0.1", {"unit": "um"}, 0.1),
        ("x", "nm,", {"pixel_size": 0.16}, 1e-3),
    ],
)
def test_only_its_own_unit_rescales_a_row_in_micrometres(sheet, heading, cells, options, scale):
    (row,) = sheet(f"file,condition,unit,pixel_size\na.csv,wt,{cells}\n")
    row.path.write_text(f"track,frame,{heading}\n1,0,2\n1,1,3\n")
    tracks = read_tracks(
        row.path, **row.track_keywords({"frame_interval": 0.1, "dims": 1} | options)
    )
    np.testing.assert_allclose(tracks.positions[:, 0], np.array([2, 3]) * scale)


@pytest.mark.parametrize(
    "text",
    [
        "file,condition,replicate\na.csv,NA,1\nsub/a.csv,0.10,\n",
        "\ufeffMy cells;;\r\n\r\nCondition; File ;Replicate\r\nNA;a.csv;1\r\n;;\r\n0.10;sub/a.csv",
        'note\tFILE\tcondition\treplicate\n"x,y"\ta.csv\tNA\t1\n\tsub/a.csv\t0.10\t\n\n',
    ],
)
def test_sheets_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text, encoding="utf-8")
    first, second = read_sample_sheet(tmp_path / "sheet.csv")
    assert (first.path, first.condition, first.replicate) == (tmp_path / "a.csv", "NA", "1")
    assert (second.file, second.condition, second.replicate) == ("sub/a.csv", "0.10", None)
    assert first.name != second.name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,group\na.csv,wt\n", "columns file and condition"),
        ("file,condition\n", "lists no files"),
        ("file,condition\na.csv,wt\nb.csv\n", "line 3 has no condition"),
        ("file,condition\na,b.csv,wt\n", "more cells"),
        ("file,condition\na.csv,wt\nb.csv,WT\n", "letter case"),
    ],
)
def test_a_bad_sheet_names_its_fault(tmp_path, text, cause):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_sample_sheet(tmp_path / "sheet.csv")
