"""Worker processes that last for a run, and never outlive the process that started them."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any, Self

import cloudpickle

_BROKEN_BY_FORK = ("tensorflow", "jax")


class Workers:
    """Runs ``work(task, report)`` in processes, each of which receives ``work`` only once.

    A script needs no ``__main__`` guard: workers never import it, and get what it defines by value.

    Args:
        count: the number of processes. With 1, the work is done in this one.
        start_method: as in ``multiprocessing``, whose choice is the default.
    """

    def __init__(self, work: Callable[..., Any], count: int, start_method: Any = None) -> None:
        self._work, self._start_method = work, start_method
        # A daemon, such as a worker of Dask, may have no children.
        self._count = 0 if count == 1 or multiprocessing.current_process().daemon else count
        self._processes: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()
        for pipe, process in self._processes.items():
            process.join()
            pipe.close()

    def map(self, tasks: Sequence[Any], report: Callable[[Any], None]) -> list[Any]:
        """The result of each task. What the work reports on its way is passed to ``report``."""
        if not self._count:
            return [self._work(task, report) for task in tasks]
        if not self._processes:
            self._start()
        results: list[Any] = [None] * len(tasks)
        waiting, idle = list(enumerate(tasks)), list(self._processes)
        busy: dict[Any, int] = {}
        while waiting or busy:
            while waiting and idle:
                pipe = idle.pop()
                busy[pipe], task = waiting.pop(0)
                with self._talking_to(pipe):
                    pipe.send(task)
            ready: list[Any] = wait(list(busy))
            for pipe in ready:
                with self._talking_to(pipe):
                    kind, content = pipe.recv()
                if kind == "error":
                    raise content
                if kind == "report":
                    report(content)
                else:
                    results[busy.pop(pipe)] = content
                    idle.append(pipe)
        return results

    def _start(self) -> None:
        context = safe_context(self._start_method)
        inherited = self._work if context.get_start_method() == "fork" else None
        for _ in range(self._count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, inherited), daemon=True)
            with _script_hidden(inherited is None):
                process.start()
            theirs.close()
            self._processes[ours] = process
        if inherited is None:
            packed = cloudpickle.dumps(self._work)
            for pipe in self._processes:
                with self._talking_to(pipe):
                    pipe.send_bytes(packed)

    @contextmanager
    def _talking_to(self, pipe: Any) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self._processes[pipe].join()
            raise ChildProcessError(
                f"A worker process ended with status {self._processes[pipe].exitcode}. "
                "If the machine ran out of memory, use fewer cores."
            ) from None


def safe_context(start_method: Any = None) -> Any:
    """The ``multiprocessing`` context asked for, but no fork once that could hang the child."""
    if start_method is not None and not isinstance(start_method, str):
        start_method = start_method.get_start_method()
    method = (
        start_method
        or multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )
    # A fit in a thread may run beside another, which holds the compiler's lock.
    in_thread = threading.current_thread() is not threading.main_thread()
    unsafe = in_thread or any(name in sys.modules for name in _BROKEN_BY_FORK)
    return multiprocessing.get_context("spawn" if unsafe and method == "fork" else method)


def end_with_parent() -> None:
    """In a child process: leave Ctrl-C to the parent, and exit as soon as the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _script_hidden(hide: bool) -> Iterator[None]:
    """A spawned process runs the parent's script again, unless it finds none."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__") if hide else script
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _serve(pipe: Any, work: Callable[..., Any] | None) -> None:
    end_with_parent()
    gc.set_threshold(200_000)  # or importing PyMC scans its millions of objects many times
    with suppress(EOFError, ConnectionError):  # the parent is gone
        packed = b"" if work else pipe.recv_bytes()
        while True:
            task = pipe.recv()
            try:
                work = work or cloudpickle.loads(packed)
                answer = "result", work(task, lambda news: pipe.send(("report", news)))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                answer = "error", error
            pipe.send_bytes(cloudpickle.dumps(answer))
