"""Cutting tracks that split or merge into simple paths."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def name_parts(names: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """A name for each part, given the sorted index of its track: 4, or 4_part1 and 4_part2."""
    named = names[owner]
    for part in np.flatnonzero(np.bincount(owner)[owner] > 1):
        named[part] += f"_part{part - np.searchsorted(owner, owner[part]) + 1}"
    return named


def bridge(links: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """The links among the spots that are left, renumbered, and led past those that are not."""
    onward = np.full(len(dropped) + 1, -1)  # Its last entry keeps -1, for no spot, at -1.
    onward[links[:, 0]] = links[:, 1]
    onward[:-1][~dropped] = np.flatnonzero(~dropped)
    while not np.array_equal(onward, further := onward[onward]):
        onward = further
    source, target = links[:, 0], onward[links[:, 1]]
    kept = ~dropped[source] & (target >= 0)
    return (np.cumsum(~dropped) - 1)[np.column_stack([source, target])[kept]]


def cut_at_forks(links: np.ndarray, n_spots: int) -> tuple[np.ndarray, np.ndarray]:
    """Paths that hold every link once. A spot at a fork ends or starts each path that meets there.

    Args:
        links: (links, 2) spots, the earlier first. Spots are numbered by track and frame.
        n_spots: those in no link become paths of one spot.

    Returns:
        The spots of all paths in turn, and (paths + 1,) where each path starts among them.
    """
    source, target = links.T
    arriving = np.bincount(target, minlength=n_spots)
    leaving = np.bincount(source, minlength=n_spots)
    is_fork = (arriving > 1) | (leaving > 1)
    # Give each link its own copy of a fork. What then hangs together is a simple path.
    at_fork = is_fork[links]
    nodes = links.copy()
    nodes[at_fork] = n_spots + np.arange(at_fork.sum())
    spot = np.append(np.arange(n_spots), links[at_fork])
    graph = coo_array((np.ones(len(nodes)), tuple(nodes.T)), shape=(len(spot), len(spot)))
    n_paths, path = connected_components(graph, directed=False)
    kept = np.append(~is_fork, np.ones(at_fork.sum(), dtype=bool))
    spot, path = spot[kept], path[kept]
    first_spot = np.full(n_paths, n_spots)
    np.minimum.at(first_spot, path, spot)
    order = np.lexsort([spot, path, first_spot[path]])
    changes = np.flatnonzero(np.diff(path[order])) + 1
    return spot[order], np.concatenate([[0], changes, [len(order)]])
