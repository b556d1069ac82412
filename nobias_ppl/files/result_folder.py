"""The result folder of every command, written so that no failure loses an earlier result.

New files are first written whole into a hidden folder. Renaming that folder commits them, and
they are then moved into place, ``summary.json`` last. If the process dies during the moves, the
next one to open the folder finishes them. ``summary.json`` lists the files that are ours, and
no other file is ever replaced or removed.
"""

import hashlib
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.errors import InputError
from nobias_ppl.files.claim import Claim, claim
from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.inference.readable_result import MODEL_DRAWS, readable

SUMMARY = "summary.json"
POSTERIOR = "posterior.nc"
REPORT = "report.html"
CHECKPOINT = "checkpoint.nobias"
_DRAFT = ".nobias-draft"
_COMMITTED = ".nobias-committed"

ReportWriter = Callable[[Path, Any, dict[str, Any]], object]


class ResultFolder:
    """A folder claimed for one run. Make it after reading the input and before sampling.

    Other runs are refused until ``save`` returns, a ``with`` block ends, or the object is dropped.

    Args:
        path: the folder, which is created if need be.
        request: the input's checksum and every option that changes the result, as JSON values.
        tables: names of the CSV files that the run will write.
        overwrite: replace an earlier result, and drop its checkpoint unless ``resume`` is set.
        resume: go on from the checkpoint, or accept a finished result of the same request. One
            that differs only in having fewer draws is replaced.

    Attributes:
        finished: the folder holds the whole result of this request, so there is nothing to do.
        damaged: the files of that result which are absent or cut short. ``save`` replaces it.
        earlier_seed: the seed of the shorter run that this one replaces, if it does.
        checkpoint: the file to hand to the sampler.

    Raises:
        InputError: the folder is in use, cannot be written, or holds what the run would destroy.
    """

    def __init__(
        self,
        path: str | Path,
        request: Mapping[str, Any],
        *,
        tables: Iterable[str] = (),
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        self.path = Path(path)
        self.request = plain(request)
        self.checkpoint = self.path / CHECKPOINT
        self.overwrite = overwrite
        self.damaged: list[str] = []
        self.earlier_seed: int | None = None
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim: Claim | None = claim(self.path)
            try:
                self.finished = self._prepare(tables, resume)
            except BaseException:
                self.release()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Let other runs have the folder. ``save`` would claim it again."""
        self._claim = None

    def _prepare(self, tables: Iterable[str], resume: bool) -> bool:
        """Make ready for the run, or return True if it is finished."""
        _finish_moves(self.path)
        earlier = _our_summary(self.path)
        replacing = self.overwrite and self.checkpoint.exists()
        changed = _changes(earlier.get("request", {}), self.request)
        if resume and changed and all(self._is_longer(earlier, name) for name in changed):
            self.overwrite, self.earlier_seed = True, earlier.get("seed")
        elif resume and earlier and not changed and not replacing:
            self.damaged = _damaged_files(self.path, earlier)
            if not self.damaged:
                return True
            self.overwrite = True
        if earlier and not self.overwrite:
            raise InputError(self._occupied(earlier, resume))
        if self.checkpoint.exists() and not (resume or self.overwrite):
            raise InputError(
                f"{self.path} holds an unfinished run. Add --resume to go on with it, "
                "or --overwrite to start again."
            )
        _refuse_foreign_files(self.path, [SUMMARY, POSTERIOR, REPORT, *tables])
        with tempfile.TemporaryFile(dir=self.path, buffering=0) as probe:
            probe.write(bytes(4096))
        if not resume:
            self.checkpoint.unlink(missing_ok=True)
        return False

    def _is_longer(self, earlier: dict[str, Any], name: str) -> bool:
        """Whether this setting asks for more draws than the earlier run made, or was allowed."""
        if name not in ("draws", "max_draws") or "request" not in earlier:
            return False
        before, now = earlier["request"].get(name), self.request.get(name)
        if now is None:  # The run then goes on until it converges, or to its own cap.
            return not earlier.get("converged", True)
        if before is None and name == "draws":
            with suppress(InputError, KeyError):
                before = load_result(self.path)[0]["posterior"].sizes["draw"]
        elif before is None and earlier.get("converged"):
            before = earlier.get("settings", {}).get(name)
        return now > (before or 0)

    def _occupied(self, earlier: dict[str, Any], resume: bool = False) -> str:
        cause = "a result"
        if resume:
            changed = _changes(earlier.get("request", {}), self.request)
            cause = f"a result from other input or settings ({', '.join(changed)})"
        return (
            f"{self.path} already holds {cause}. "
            "Add --overwrite to replace it, or choose another --out."
        )

    def save(
        self,
        summary: Mapping[str, Any],
        *,
        idata: xr.DataTree | None = None,
        tables: Mapping[str, pd.DataFrame] | None = None,
        report: ReportWriter | None = None,
    ) -> dict[str, Any]:
        """Write the result, drop the checkpoint, and return the summary as it was stored.

        Args:
            summary: the findings. Provenance is added, from the attributes of ``idata`` if given.
            idata: stored as ``posterior.nc``.
            tables: file name → table. The index is not written.
            report: called as ``report(folder, idata, summary)`` to add its files to ``folder``.
        """
        stored = plain({**summary, **provenance(idata), "request": self.request})
        with self, _draft(self.path) as draft:
            if not self.overwrite and (earlier := _our_summary(self.path)):
                raise InputError(self._occupied(earlier))  # a run came after our release
            if idata is not None:
                # HDF5 does not survive a failed write, so it only ever writes to memory. The
                # memoryview that xarray would return can crash the garbage collector of 3.12.
                buffer: Any = io.BytesIO()
                idata.to_netcdf(buffer, engine="h5netcdf")
                (draft / POSTERIOR).write_bytes(buffer.getvalue())
            for name, table in (tables or {}).items():
                write_csv(table, draft / name)
            stored["table_checksums"] = {name: _checksum(draft / name) for name in tables or {}}
            try:
                if report is not None:
                    report(draft, idata, stored)
            except OSError:
                raise
            except Exception:
                _commit(self.path, stored)  # a figure that fails must not cost the numbers
                raise
            stored = _commit(self.path, stored)
            self.checkpoint.unlink(missing_ok=True)
        return stored


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The settings that differ. One that a request lacks counts as not given."""

    def given(request: Mapping[str, Any], name: str) -> Any:
        return None if request.get(name) is False else request.get(name)

    return [name for name in {**new, **old} if given(old, name) != given(new, name)]


def provenance(idata: xr.DataTree | None) -> dict[str, Any]:
    """What ``summary.json`` says about where a result came from."""
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "package_version": __version__}
    if idata is not None:
        record |= {name: idata.attrs[name] for name in ("kind", "seed", "input_checksum")}
        record["settings"] = json.loads(idata.attrs["settings"])
    return record


def plain(value: Any) -> Any:
    """``value`` in the types of strict JSON, where infinity and NaN are null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def load_summary(folder: str | Path) -> dict[str, Any]:
    """The ``summary.json`` of a result folder."""
    folder = Path(folder)
    if (folder / _COMMITTED).is_dir():
        with _holding(folder):
            _finish_moves(folder)
    summary = _our_summary(folder)
    if not summary:
        raise InputError(
            f"{folder} holds no result: its {SUMMARY} is absent, damaged or from another "
            "program. Give the --out folder of a finished run."
        )
    _check_version(folder / SUMMARY, summary["format_version"])
    return summary


def load_result(folder: str | Path) -> tuple[xr.DataTree, dict[str, Any]]:
    """The posterior, loaded into memory, and the summary of a result folder."""
    summary = load_summary(folder)
    path = Path(folder) / POSTERIOR
    if not path.is_file():
        raise InputError(f"{path} is absent. Give the folder of a `fit` or `unmix` run.")
    try:
        idata = xr.load_datatree(path, engine="h5netcdf")
        version = idata.attrs["format_version"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or fit again.") from None
    _check_version(path, version)
    if MODEL_DRAWS in idata.children:
        idata = readable(idata, idata["posterior"].to_dataset())
    return idata, summary


def replace_report(folder: str | Path, write: Callable[[Path], object]) -> None:
    """Add to a stored result the files that ``write(draft_folder)`` makes, replacing our own."""
    folder = Path(folder)
    load_summary(folder)
    with _draft(folder) as draft:
        summary = load_summary(folder)  # again, now that no other run can change it
        write(draft)
        _commit(folder, summary, keep=_own_files(folder))


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, from a newer nobias_ppl. This one "
            f"({__version__}) reads up to {FORMAT_VERSION}. Upgrade nobias_ppl to open it."
        )


def _our_summary(folder: Path) -> dict[str, Any]:
    """The folder's summary, or nothing if it has none that this package wrote."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    ours = isinstance(summary, dict) and isinstance(summary.get("format_version"), int)
    return summary if ours and "package_version" in summary else {}


def _own_files(folder: Path) -> set[str]:
    """The files that the summary lists. A folder from elsewhere may list paths outside itself."""
    listed = _our_summary(folder).get("output_files", [])
    return {name for name in listed if (folder / name).resolve().is_relative_to(folder.resolve())}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged_files(folder: Path, summary: dict[str, Any]) -> list[str]:
    """The listed files that are absent or empty, differ from their checksum, or do not open."""
    checksums = summary.get("table_checksums", {})

    def is_whole(name: str) -> bool:
        path = folder / name
        if not path.is_file() or not path.stat().st_size:
            return False
        if name == POSTERIOR:
            try:
                xr.load_datatree(path, engine="h5netcdf")
            except (OSError, ValueError, KeyError, RuntimeError):
                return False
        return name not in checksums or _checksum(path) == checksums[name]

    return [name for name in sorted(_own_files(folder)) if not is_whole(name)]


def _refuse_foreign_files(folder: Path, names: Iterable[str]) -> None:
    for name in sorted(set(names) - _own_files(folder)):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} would be replaced, and it is not part of an earlier result. "
                "Move it away, or choose another --out."
            )


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the folder {folder}: {error.strerror or error}. Earlier results "
            "are untouched. Choose an --out folder that is writable and has free space."
        ) from None


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    with _writing(folder):
        held = claim(folder)
        try:
            yield
        finally:
            del held


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    draft = folder / _DRAFT
    with _holding(folder):
        shutil.rmtree(draft, ignore_errors=True)  # left by a run that was killed
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _files_under(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _commit(folder: Path, summary: dict[str, Any], keep: Iterable[str] = ()) -> dict[str, Any]:
    draft = folder / _DRAFT
    names = _files_under(draft) | {SUMMARY}
    _refuse_foreign_files(folder, names)
    summary = summary | {"output_files": sorted(names.union(keep))}
    (draft / SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    for name in names:
        with open(draft / name, "r+b") as file:
            os.fsync(file.fileno())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    draft.rename(folder / _COMMITTED)
    _finish_moves(folder)
    return summary


def _finish_moves(folder: Path) -> None:
    """Move committed files into place. Safe to repeat from any point."""
    committed = folder / _COMMITTED
    if not committed.is_dir() or committed.is_symlink():
        return
    if (committed / SUMMARY).exists():
        for name in _own_files(folder) - _own_files(committed):
            (folder / name).unlink(missing_ok=True)
            if "/" in name:
                with suppress(OSError):  # it still holds other files
                    (folder / name).parent.rmdir()
        (folder / SUMMARY).unlink(missing_ok=True)  # it must never describe a mixture
        for name in [*_files_under(committed) - {SUMMARY}, SUMMARY]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(committed / name, folder / name)
    shutil.rmtree(committed)
