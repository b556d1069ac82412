import errno
import fcntl
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from nobias_ppl import FORMAT_VERSION
from nobias_ppl.errors import InputError
from nobias_ppl.files.claim import LOCK
from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.files.result_folder import ResultFolder, load_result, load_summary, replace_report
from nobias_ppl.tracks.fit_folder import claim_folder
from nobias_ppl.tracks.readers.read_tracks import read_tracks

REQUEST = {"input_checksum": "abc", "model": "camera"}


def posterior(value=1.0, draws=5, version=FORMAT_VERSION):
    tree = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"D": (("chain", "draw"), np.full((2, draws), value))})}
    )
    tree.attrs = {
        "kind": "tracks",
        "seed": np.int64(7),
        "input_checksum": "abc",
        "settings": '{"model": "camera"}',
        "format_version": version,
    }
    return tree


def report(folder, idata=None, summary=None):
    (folder / "figures").mkdir()
    (folder / "figures" / "states.png").write_text("picture")
    (folder / "report.html").write_text("page")


def save(path, value=1.0, *, draws=5, report=report, **flags):
    folder = ResultFolder(path, REQUEST, tables=["states.csv"], **flags)
    tables = {"states.csv": pd.DataFrame({"D": [value]})}
    return folder.save({"D": value}, idata=posterior(value, draws), tables=tables, report=report)


def contents(path):
    return {p.relative_to(path).as_posix(): p.read_bytes() for p in path.rglob("*") if p.is_file()}


@contextmanager
def files_limited_to(size):
    """Writes past ``size`` bytes fail in the kernel, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_result_round_trips_with_its_provenance(tmp_path):
    save(tmp_path / "new" / "out", np.inf)
    idata, summary = load_result(tmp_path / "new" / "out")
    assert idata.identical(posterior(np.inf))
    assert summary["D"] is None
    assert (summary["seed"], summary["settings"]) == (7, {"model": "camera"})
    assert summary["output_files"] == sorted(contents(tmp_path / "new" / "out"))


def test_overwrite_is_needed_and_removes_only_our_files(tmp_path):
    save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "figures" / "mine.png").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        save(tmp_path, 2.0)
    save(tmp_path, 2.0, report=None, overwrite=True)
    kept = {"notes.txt", "figures/mine.png", "summary.json", "posterior.nc", "states.csv"}
    assert set(contents(tmp_path)) == kept
    assert load_summary(tmp_path)["D"] == 2.0


@pytest.mark.parametrize("name", ["states.csv", "summary.json", "figures/states.png"])
def test_a_users_file_with_one_of_our_names_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_listed_path_outside_the_folder_is_not_removed(tmp_path):
    summary = save(tmp_path / "out")
    (tmp_path / "thesis.txt").write_text("mine")
    summary["output_files"].append("../thesis.txt")
    (tmp_path / "out" / "summary.json").write_text(json.dumps(summary))
    save(tmp_path / "out", overwrite=True)
    assert (tmp_path / "thesis.txt").exists()


def test_an_unwritable_folder_is_found_before_sampling(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        ResultFolder(tmp_path / "file" / "out", REQUEST)
    with files_limited_to(0), pytest.raises(InputError, match="Cannot write"):
        ResultFolder(tmp_path / "out", REQUEST)


def test_a_full_disk_leaves_the_earlier_result_and_the_checkpoint(tmp_path):
    save(tmp_path)
    folder = ResultFolder(tmp_path, REQUEST, overwrite=True)
    folder.checkpoint.write_text("draws")
    before = contents(tmp_path)
    del before[LOCK]
    with files_limited_to(50_000), pytest.raises(InputError, match=os.strerror(errno.EFBIG)):
        folder.save({}, idata=posterior(2.0, draws=100_000))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves", range(5))
def test_a_death_between_moves_is_made_good_by_the_next_reader(tmp_path, monkeypatch, moves):
    save(tmp_path)
    allowed = [os.replace] * moves

    def replace(source, target):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace)
        save(tmp_path, 2.0, overwrite=True)
    assert not (tmp_path / "summary.json").exists()
    idata, summary = load_result(tmp_path)
    assert summary["D"] == idata.posterior["D"].mean() == 2.0
    assert summary["output_files"] == sorted(contents(tmp_path))


def test_a_failing_figure_does_not_cost_the_numbers(tmp_path):
    with pytest.raises(ZeroDivisionError):
        save(tmp_path, report=lambda *_: 1 / 0)
    assert load_summary(tmp_path)["D"] == 1.0


def test_resume(tmp_path):
    fresh = ResultFolder(tmp_path, REQUEST, resume=True)
    assert not fresh.finished
    fresh.checkpoint.write_text("draws")
    with pytest.raises(InputError, match="--resume"):
        ResultFolder(tmp_path, REQUEST)
    resumed = ResultFolder(tmp_path, REQUEST, resume=True)
    assert resumed.checkpoint.exists()
    resumed.save({})
    assert not resumed.checkpoint.exists()
    assert ResultFolder(tmp_path, REQUEST, resume=True).finished
    with pytest.raises(InputError, match=r"other input or settings \(model\)"):
        ResultFolder(tmp_path, REQUEST | {"model": "paper"}, resume=True)


@pytest.mark.parametrize(
    ("name", "kept"),
    [("posterior.nc", -100), ("states.csv", -2), ("states.csv", None), ("report.html", 0)],
)
def test_resume_replaces_a_result_that_is_not_whole(tmp_path, name, kept):
    save(tmp_path)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if kept is not None:
        (tmp_path / name).write_bytes(whole[:kept])
    with ResultFolder(tmp_path, REQUEST, resume=True) as folder:
        assert (folder.finished, folder.damaged) == (False, [name])
    save(tmp_path, resume=True)
    assert ResultFolder(tmp_path, REQUEST, resume=True).finished


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    save(tmp_path)
    hold = (
        "import pathlib, sys; from nobias_ppl.files.claim import claim\n"
        "held = claim(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="in use by another run"):
            save(tmp_path, 2.0, overwrite=True)
        with pytest.raises(InputError, match="in use by another run"):
            replace_report(tmp_path, report)
        assert load_summary(tmp_path)["D"] == 1.0
        first.kill()
    summary = save(tmp_path, 3.0, overwrite=True)
    assert summary["output_files"] == sorted(contents(tmp_path))


def test_the_claim_lasts_from_the_start_of_a_run_to_its_end(tmp_path):
    with ThreadPoolExecutor(1) as other:
        folder = ResultFolder(tmp_path, REQUEST)
        with pytest.raises(InputError, match="in use by another run"):
            other.submit(save, tmp_path).result()
        folder.save({})
        assert other.submit(save, tmp_path, overwrite=True).result()["D"] == 1.0


def test_a_rebuilt_report_joins_our_files(tmp_path):
    save(tmp_path, report=None)
    replace_report(tmp_path, report)
    assert load_summary(tmp_path)["output_files"] == sorted(contents(tmp_path))
    assert len(contents(tmp_path)) == 5


def test_newer_absent_and_damaged_results_get_a_message(tmp_path):
    with pytest.raises(InputError, match="no result"):
        load_result(tmp_path)
    summary = ResultFolder(tmp_path, REQUEST).save({}, idata=posterior(version=FORMAT_VERSION + 1))
    with pytest.raises(InputError, match="posterior.nc .* Upgrade"):
        load_result(tmp_path)
    (tmp_path / "posterior.nc").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        load_result(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"format_version": 99}))
    with pytest.raises(InputError, match="summary.json .* Upgrade"):
        load_result(tmp_path)


def test_names_stay_text_and_ordinary_ids_stay_as_they_are(tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-1+2"]
    ordinary = ["12", "-1", "-1.5e3", "HLA-A", 'a,"b"', "µ"]
    table = pd.DataFrame({"=name": formulas + ordinary, "x": -1.0})
    write_csv(table, tmp_path / "table.csv")
    back = pd.read_csv(tmp_path / "table.csv")
    assert list(back["'=name"]) == [f"'{name}" for name in formulas] + ordinary
    assert (back["x"] == -1).all()
    assert table.iloc[0, 0] == "=1+1"


@pytest.mark.parametrize(
    ("before", "now", "runs"),
    [
        ({"draws": 5}, {"draws": 9}, True),
        ({"draws": 5}, {"draws": 4}, False),
        ({"draws": None}, {"draws": 9}, True),
        ({"draws": None}, {"draws": 4}, False),
        ({"max_draws": 5}, {"max_draws": 9}, True),
        ({}, {"max_draws": 9}, True),
        ({"draws": 5}, {"draws": 9, "model": "paper"}, False),
    ],
)
def test_resume_with_more_draws_replaces_a_finished_result(tmp_path, before, now, runs):
    ResultFolder(tmp_path, REQUEST | before).save({"D": 1}, idata=posterior(draws=5))
    if not runs:
        with pytest.raises(InputError, match="other input or settings"):
            ResultFolder(tmp_path, REQUEST | now, resume=True)
        return
    folder = ResultFolder(tmp_path, REQUEST | now, resume=True)
    assert (folder.finished, folder.earlier_seed, load_summary(tmp_path)["D"]) == (False, 7, 1)
    folder.save({"D": 2}, idata=posterior(draws=9))
    assert load_summary(tmp_path)["D"] == 2
    assert ResultFolder(tmp_path, REQUEST | now, resume=True).finished


def test_an_option_that_is_not_given_changes_no_request(tmp_path):
    save(tmp_path)
    assert ResultFolder(tmp_path, REQUEST | {"channel": None, "flag": False}, resume=True).finished
    with pytest.raises(InputError, match="exposure"):
        ResultFolder(tmp_path, REQUEST | {"exposure": 0}, resume=True)


def test_resume_notices_an_edited_mask(tmp_path):
    case = Path(__file__).parents[1] / "cases/resume_ignores_edited_mask"
    options = {"unit": "um", "frame_interval": 0.02, "mask_pixel_size": 0.16}

    def resume(image):
        tracks = read_tracks(case / "tracks.csv", mask=case / image, **options)
        request = options | {"mask": "mask.tif"}
        return claim_folder(tmp_path, tracks, request, overwrite=False, resume=True)

    resume("mask_old.tif").save({})
    assert resume("mask_old.tif").finished
    with pytest.raises(InputError, match="other input.*mask"):
        resume("mask_new.tif")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_locks_a_marker_holds_the_folder_until_it_is_stale(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr("nobias_ppl.files.claim._PATIENCE_SECONDS", 0)
    (tmp_path / LOCK).write_text("4242\nnode-b\n1\n")
    with pytest.raises(InputError, match=f"{LOCK} of process 4242 on node-b.*delete"):
        save(tmp_path)
    os.utime(tmp_path / LOCK, (1e9, 1e9))
    with ResultFolder(tmp_path, REQUEST), ThreadPoolExecutor() as other:
        assert "in use" in str(other.submit(save, tmp_path).exception())
    assert save(tmp_path)["output_files"] == sorted(contents(tmp_path))
