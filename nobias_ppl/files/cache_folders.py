"""Somewhere for compiled code and font lists when the home folder is read-only or full."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

_ROOM = 100 * 2**20
"""Bytes that the caches of a first fit need, with a margin."""


@cache
def redirect_caches_if_needed() -> None:
    """If the home folder takes no files, send the libraries' caches to a temporary folder.

    PyTensor reads its folder as it is imported, so this must come first. A folder that the user
    has chosen through the environment is kept.
    """
    home = Path(os.path.expanduser("~"))
    if _takes_files(home / ".pytensor" if os.path.exists(home / ".pytensor") else home):
        return
    folder = _private_folder()
    # The last of two equal flags counts.
    flags = [f"base_compiledir='{folder / 'pytensor'}'", os.environ.get("PYTENSOR_FLAGS", "")]
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    if not _takes_files(Path(__file__).parent):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))


def _takes_files(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(bytes(4096))  # a quota shows only in a write
        return shutil.disk_usage(folder).free > _ROOM
    except OSError:
        return False


def _private_folder() -> Path:
    """The same folder for each run, unless another user could have put code into it."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # Windows gives each user a temp folder
    folder = Path(tempfile.gettempdir(), f"nobias-cache-{user}")
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if os.name == "nt" or (status.st_uid == user and status.st_mode & 0o777 == 0o700):
        return folder
    return Path(tempfile.mkdtemp(prefix="nobias-cache-"))
