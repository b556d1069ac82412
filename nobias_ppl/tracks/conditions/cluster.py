"""Fit many cells on a Dask cluster. Tracks and results travel over the network, not in files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from nobias_ppl.inference.segment import ONE_AT_A_TIME
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks

if TYPE_CHECKING:
    from distributed import Client, Future

_QUEUED = 32
"""Tasks beyond one for each thread. They let a cluster grow, without holding every cell at once."""
_SUBMISSIONS = 10
"""How often a task is sent if its workers keep dying, as they do if it needs too much memory."""


def fit_cells_on(
    client: "Client", cells: Sequence[Tracks], **keywords: Any
) -> Iterator[tuple[int, "Future"]]:
    """Send each cell to a worker, and yield its index and future as soon as it is done.

    A future's ``result()`` is what ``fit_tracks(cell, **keywords)`` gives on this machine. If a
    worker dies, another takes its cells.
    """
    keywords |= {"cores": 1, "progressbar": False}
    return run_on(client, enumerate(partial(fit_tracks, cell, **keywords) for cell in cells))


def run_on(
    client: "Client", tasks: Iterable[tuple[int, Callable[[], Any]]]
) -> Iterator[tuple[int, "Future"]]:
    """Yield the number and the future of each task that is done.

    Dask gives a task up after three of its workers have died. On a long run that happens to sound
    tasks too, as jobs reach their time limits, so it is sent again.
    """
    from distributed import KilledWorker, as_completed

    waiting, done = iter(tasks), as_completed(loop=client.loop)
    sent: dict[Future, tuple[int, Callable[[], Any], int]] = {}

    def send(index: int, task: Callable[[], Any], times: int = 1) -> None:
        done.add(future := client.submit(_alone, task, pure=False))
        sent[future] = index, task, times

    def fill() -> None:
        room = sum(client.nthreads().values()) + _QUEUED - len(sent)
        for index, task in islice(waiting, max(room, 0)):
            send(index, task)

    fill()
    for future in done:
        index, task, times = sent.pop(future)
        killed = future.status == "error" and isinstance(future.exception(), KilledWorker)
        if killed and times < _SUBMISSIONS:
            send(index, task, times + 1)
        else:
            fill()
            yield index, future


def _alone(task: Callable[[], Any]) -> Any:
    with ONE_AT_A_TIME:
        return task()
