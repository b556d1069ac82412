"""A run's exclusive hold on its folder. The system ends it when the process dies."""

import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nobias_ppl.errors import InputError

LOCK = ".nobias-lock"
_PATIENCE_SECONDS = 1.0
"""Time for another run that is just ending."""


class Claim:
    """Holds a folder for as long as anything refers to it."""

    def __init__(self, folder: Path) -> None:
        lock = FileLock(folder / LOCK, thread_local=False)
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except Timeout:
            raise InputError(
                f"{folder} is in use by another run. Wait until that ends, or choose another --out."
            ) from None
        weakref.finalize(self, _release, lock, os.getpid())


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


def _release(lock: FileLock, holder: int) -> None:
    if os.getpid() == holder:  # and not a forked worker
        # Whoever is waiting on the removed file notices, and makes a new one.
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()
