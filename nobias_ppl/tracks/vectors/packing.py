"""Ragged pieces of track, laid side by side in blocks of lanes."""

from typing import NamedTuple

import numpy as np

from nobias_ppl.tracks.vectors.lanes import WIDTH, aligned_zeros


class Packing(NamedTuple):
    """Where each step lies. Pieces are sorted by length, so that few lanes idle.

    Attributes:
        blocks: (blocks + 1,) block ``b`` is the rows ``blocks[b]:blocks[b + 1]``.
        pieces: (blocks, lanes) the piece in each lane, or -1.
        steps: the steps that are packed.
        cells: for each of those, WIDTH × its row + its lane.
    """

    blocks: np.ndarray
    pieces: np.ndarray
    steps: np.ndarray
    cells: np.ndarray

    def pack(self, values: np.ndarray) -> np.ndarray:
        """(steps, channels) to float32 (rows, channels, lanes), with zeros in idle lanes."""
        rows, channels = self.blocks[-1], values.shape[1]
        packed = aligned_zeros(rows * channels).reshape(rows, channels, WIDTH)
        packed[self.cells // WIDTH, :, self.cells % WIDTH] = values[self.steps]
        return packed

    def unpack(self, packed: np.ndarray, out: np.ndarray) -> np.ndarray:
        """The inverse of ``pack``, written into ``out``."""
        out[self.steps] = packed[self.cells // WIDTH, :, self.cells % WIDTH]
        return out


def plan(starts: np.ndarray, longest: float = np.inf, pieces: np.ndarray | None = None) -> Packing:
    """Lay out the pieces ``starts[i]:starts[i + 1]`` that have at most ``longest`` steps.

    ``pieces`` lists those to choose from. The default is all.
    """
    lengths = np.diff(starts)
    order = np.arange(len(lengths)) if pieces is None else pieces
    order = order[np.argsort(-lengths[order], kind="stable")]
    order = order[lengths[order] <= longest]
    lengths = lengths[order]
    blocks = np.concatenate([[0], np.cumsum(lengths[::WIDTH])])
    pieces = np.concatenate([order, np.full(-len(order) % WIDTH, -1)]).reshape(-1, WIDTH)
    rank = np.repeat(np.arange(len(order)), lengths)
    time = np.arange(len(rank)) - (np.cumsum(lengths) - lengths)[rank]
    cells = (blocks[rank // WIDTH] + time) * WIDTH + rank % WIDTH
    return Packing(blocks, pieces, starts[order][rank] + time, cells)
