"""Fit many cells on a Dask cluster. Tracks and results travel over the network, not in files."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from nobias_ppl.inference.segment import ONE_AT_A_TIME
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks

if TYPE_CHECKING:
    from distributed import Client, Future


def fit_cells_on(
    client: "Client", cells: Sequence[Tracks], **keywords: Any
) -> Iterator[tuple[int, "Future"]]:
    """Send each cell to a worker, and yield its index and future as soon as it is done.

    A future's ``result()`` is what ``fit_tracks(cell, **keywords)`` gives on this machine. If a
    worker dies, the scheduler gives its cells to another.
    """
    keywords |= {"cores": 1, "progressbar": False}
    return run_on(client, [partial(fit_tracks, cell, **keywords) for cell in cells])


def run_on(client: "Client", tasks: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, "Future"]]:
    from distributed import as_completed

    indices = {client.submit(_alone, task, pure=False): i for i, task in enumerate(tasks)}
    for future in as_completed(indices, loop=client.loop):
        yield indices.pop(future), future


def _alone(task: Callable[[], Any]) -> Any:
    with ONE_AT_A_TIME:
        return task()
