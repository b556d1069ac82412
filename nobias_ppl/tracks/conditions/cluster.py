"""Fit many cells on a Dask cluster. Tracks and results travel over the network, not in files."""

from collections.abc import Iterator, Sequence
from typing import Any

import xarray as xr

from nobias_ppl.inference.segment import ONE_AT_A_TIME
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks


def fit_cells_on(
    client: Any, cells: Sequence[Tracks], **keywords: Any
) -> Iterator[tuple[int, Any]]:
    """Send each cell to a worker, and yield its index and future as soon as it is done.

    A future's ``result()`` is what ``fit_tracks(cell, **keywords)`` gives on this machine. If a
    worker dies, the scheduler gives its cells to another.
    """
    from distributed import as_completed

    keywords |= {"cores": 1, "progressbar": False}
    indices = {client.submit(_fit, cell, keywords, pure=False): i for i, cell in enumerate(cells)}
    for future in as_completed(indices, loop=client.loop):
        yield indices.pop(future), future


def _fit(tracks: Tracks, keywords: dict[str, Any]) -> xr.DataTree:
    with ONE_AT_A_TIME:
        return fit_tracks(tracks, **keywords)
