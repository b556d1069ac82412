"""What a column's values say, beside those of columns that are surely samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

FEWEST_GENES = 20
_MOST_PEERS = 200
_STATISTICS: list[Callable[..., Any]] = [np.sum, np.mean, np.median, np.max, np.min]
_STATISTICS += [partial(spread, ddof=ddof) for spread in (np.std, np.var) for ddof in (0, 1)]


@dataclass(frozen=True)
class Evidence:
    """One column against its peers.

    Attributes:
        peers_agree: the peers rank the genes alike, so that a sample can be told by that.
        related: it ranks the genes nearly as much like its nearest peers as they do theirs.
        unrelated: it does so less than half as much.
        other_shape: its values are spread otherwise, or are fractions among counts.
        narrow: its values span under 70% of the peers' range of logs, as gene lengths do.
        other_level: its values are over ten times higher or lower than the peers'.
        shallow: it could be a library with few reads.
    """

    peers_agree: bool
    related: bool
    unrelated: bool
    other_shape: bool
    narrow: bool
    other_level: bool
    shallow: bool


def weigh(values: np.ndarray, peers: list[int]) -> list[Evidence]:
    """The evidence on each column of (genes, columns) ``values``, which must be finite."""
    peers = peers[:: 1 + len(peers) // _MOST_PEERS]
    ranks = rankdata(values, axis=0) - (len(values) + 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)
    correlation = ranks.T @ ranks[:, peers]
    correlation[peers, range(len(peers))] = -1
    # The second nearest, so that two columns of annotation cannot vouch for each other.
    affinity = np.sort(correlation, axis=1)[:, -2 if len(peers) > 4 else -1]
    usual = np.median(affinity[peers]) if len(peers) > 1 else 0.7
    chance = 3 / np.sqrt(len(values))
    agree = bool(usual > max(0.4, chance))

    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    level = np.maximum(np.abs(values).mean(axis=0), 1e-300)
    spread = np.log((np.abs(high) + level / 100) / (np.maximum(low, 0) + level / 100))
    whole, negative = (values % 1 == 0).all(axis=0), (values < 0).mean(axis=0)
    other_shape = (
        (spread < np.median(spread[peers]) / 3)
        | (~whole & (whole[peers].mean() > 0.7))
        | (negative > np.median(negative[peers]) + 0.2)
    )
    lowest, highest = np.quantile(level[peers], [0.25, 0.75])
    shallow = (level < lowest / 3) & (negative == 0) & ~(~whole & (whole[peers].mean() > 0.7))
    return [
        Evidence(
            peers_agree=agree,
            related=bool(affinity[j] > max(0.75 * usual, chance)),
            unrelated=bool(affinity[j] < (usual / 2 if agree else chance)),
            other_shape=bool(other_shape[j]),
            narrow=bool(spread[j] < 0.7 * np.median(spread[peers])),
            other_level=not lowest / 10 <= level[j] <= highest * 10,
            shallow=bool(shallow[j] and (values[:, j] == 0).mean() > 0.1),
        )
        for j in range(values.shape[1])
    ]


def is_statistic(column: np.ndarray, others: np.ndarray) -> bool:
    """Whether it is, gene by gene, the sum, mean, median, extreme or spread of the others."""
    if others.shape[1] < 2 or (others == column[:, None]).all(axis=0).any():
        return False
    return any(equal_as_rounded(column, statistic(others, axis=1)) for statistic in _STATISTICS)


def is_combination(column: np.ndarray, others: np.ndarray) -> bool:
    """Whether it is a weighted sum of the others, as a group's mean or DESeq2's baseMean is."""
    if not 0 < 2 * others.shape[1] <= len(column):
        return False
    return equal_as_rounded(column, others @ np.linalg.lstsq(others, column)[0], slack=2)


def equal_as_rounded(written: np.ndarray, exact: np.ndarray, slack: float = 1) -> bool:
    """Whether they differ by no more than the last digit of ``written``, and by little in all."""
    digits = next((k for k in range(6) if (written.round(k) == written).all()), 6)
    error = np.abs(written - exact)
    within = error <= slack * (0.51 * 10.0**-digits + 2e-4 * np.abs(exact))
    return bool(within.all() and error.sum() < 0.05 * np.abs(exact).sum())
