import json

import numpy as np
import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.tracks.readers.read_tracks import read_tracks


def inspect(capsys, *arguments):
    assert main(["inspect", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_counts_need_no_units_and_leave_doubled_tracks_out_of_the_steps(tmp_path, capsys):
    path = tmp_path / "cell.csv"
    rows = ["0,0,0,0", "0,1,3,4", "0,3,0,0", "0,4,1,0", "1,0,9,9", "2,0,0,0", "2,1,1,1", "2,1,2,2"]
    path.write_text("\n".join(["track,frame,x,y", *rows, "None,1,1,1\n"]))
    facts = inspect(capsys, path)
    names = ("format", "n_tracks", "n_localizations", "n_steps", "n_gaps", "msd1_xy")
    assert [facts[name] for name in names] == ["table", 3, 8, 2, 1, 13.0]
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert "--frame-interval" in text
    assert "such as '2'" in text


def test_a_missing_file_exits_2(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "absent.csv")]) == 2
    assert "absent.csv: no such file" in capsys.readouterr().err


def test_other_programs_files_give_the_counts_of_their_manifest(shared, capsys, subtests):
    folder = shared / "data" / "tracks" / "files"
    for entry in json.loads((folder / "manifest.json").read_text())["files"]:
        with subtests.test(entry["path"]):
            path, expected = folder / entry["path"], entry["facts"]
            if "one_frame_edges" in expected:
                expected["n_steps"] = expected["one_frame_edges"]
                expected["msd1_xy"] = expected["msd1_xy_over_edges"]
            columns = "x,y,frame,track" if entry["format"] == "evalspt_txt" else None
            facts = inspect(capsys, path, *(["--columns", columns] if columns else []))
            for name in ("n_tracks", "n_localizations", "n_steps", "n_gaps", "msd1_xy"):
                assert facts[name] == pytest.approx(expected[name], rel=1e-9), name
            if facts["unit"]:
                assert entry["length_unit"].startswith(facts["unit"])
            if facts["frame_interval"]:
                assert facts["frame_interval"] == pytest.approx(entry["frame_interval_s"], rel=0.01)

            tracks = read_tracks(path, pixel_size=2, frame_interval=0.1, columns=columns)
            steps = np.diff(tracks.positions, axis=0)[tracks.steps]
            assert len(steps) == expected["n_steps"]
            assert (steps**2).sum(axis=1).mean() == pytest.approx(4 * expected["msd1_xy"])
