"""A run's exclusive hold on its folder. The system ends it when the process dies.

Where a file system has no locks, as some NFS and Lustre mounts, a marker file stands in. Its holder
keeps touching it, so that one which a killed job left on another node goes stale.
"""

import errno
import os
import threading
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from nobias_ppl.errors import InputError

LOCK = ".nobias-lock"
_PATIENCE_SECONDS = 1.0
"""Time for another run that is just ending."""
_STALE_SECONDS = 600
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


class Claim:
    """Holds a folder for as long as anything refers to it."""

    def __init__(self, folder: Path) -> None:
        path, native, released = folder / LOCK, _has_locks(folder), threading.Event()
        if not native:
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                    path.unlink()
        lock = (FileLock if native else SoftFileLock)(path, thread_local=False)
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except Timeout:
            raise InputError(
                f"{folder} is in use by another run. Wait until that ends, or choose another --out."
                + ("" if native else _about_marker(path))
            ) from None
        if not native:
            threading.Thread(target=_keep_fresh, args=(path, released), daemon=True).start()
        weakref.finalize(self, _release, lock, os.getpid(), released)


_held: weakref.WeakValueDictionary[tuple[int, int, Path], Claim] = weakref.WeakValueDictionary()


def claim(folder: Path) -> Claim:
    """Take the folder, or raise InputError if another process or thread has it.

    A thread cannot race itself, so it shares its own claim. In a notebook, the traceback of an
    interrupted run may still refer to that.
    """
    key = os.getpid(), threading.get_ident(), folder.resolve()
    if (held := _held.get(key)) is None or not (folder / LOCK).exists():
        held = _held[key] = Claim(key[-1])
    return held


def _has_locks(folder: Path) -> bool:
    probe = folder / f"{LOCK}-{uuid.uuid4().hex}"
    try:
        with FileLock(probe, fallback_to_soft=False):
            return True
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    finally:
        with suppress(OSError):
            probe.unlink()


def _about_marker(path: Path) -> str:
    holder = ""
    with suppress(OSError, ValueError):
        process, node, *_ = path.read_text().split()
        holder = f" of process {process[:20]} on {node[:80]}"
    return (
        f" This file system has no locks, so only the marker {path}{holder} says so. If that job "
        f"has ended, delete the marker, or wait {_STALE_SECONDS // 60} minutes."
    )


def _keep_fresh(path: Path, released: threading.Event) -> None:
    while not released.wait(_STALE_SECONDS / 20):
        with suppress(OSError):
            os.utime(path)


def _release(lock: BaseFileLock, holder: int, released: threading.Event) -> None:
    if os.getpid() == holder:  # and not a forked worker
        released.set()
        if not isinstance(lock, SoftFileLock):  # which removes its own marker, and no other's
            # Whoever is waiting on the removed file notices, and makes a new one.
            with suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()
