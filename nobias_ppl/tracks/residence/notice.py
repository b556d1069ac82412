"""Noticing that a batch is a residence experiment, whose difference its states cannot show."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nobias_ppl.tracks.data import Tracks

NEARLY_ALL = 0.8
LEVEL = 0.05


def residence_notice(
    ended: Sequence[tuple[float, float]], conditions: Sequence[str], slow_shares: Sequence[float]
) -> list[str]:
    """A warning if nearly all molecules are bound, and their tracks end at different rates.

    Only conditions whose median bound fraction is at least ``NEARLY_ALL`` are compared. The test
    is an analysis of variance of the cells' log rates, with at least their counting error.

    Args:
        ended, conditions, slow_shares: each cell's ``endings``, condition and bound fraction.
    """
    cells = pd.DataFrame(ended, columns=["ends", "seconds"])
    cells = cells.assign(condition=list(conditions), slow=list(slow_shares))
    cells = cells[cells.groupby("condition")["slow"].transform("median") >= NEARLY_ALL]
    groups = np.log(cells["ends"] / cells["seconds"]).groupby(cells["condition"], sort=False)
    if groups.ngroups < 2:
        return []
    means, freedom = groups.transform("mean"), len(cells) - groups.ngroups
    between = ((means - means.mean()) ** 2).sum() / (groups.ngroups - 1)
    within = (groups.var(ddof=0) * groups.size()).sum() / max(freedom, 1)
    ratio = between / max(within, (1 / cells["ends"]).mean())
    # With one cell of each condition, only the counting error is known.
    if stats.f.sf(ratio, groups.ngroups - 1, freedom or cells["ends"].sum()) >= LEVEL:
        return []
    lasting = ", ".join(f"{np.exp(-x):.3g} s in {name}" for name, x in groups.mean().items())
    return [
        "Nearly all molecules are bound, and their tracks end at different rates: after about "
        f"{lasting}. This comparison of states does not test that. For residence times, corrected "
        "for bleaching, run nobias residence on the same sheet."
    ]


def endings(tracks: Tracks) -> tuple[float, float]:
    """How many tracks end before the movie does, and the time for which any might have."""
    first, last = tracks.frames[tracks.starts[:-1]], tracks.frames[tracks.starts[1:] - 1]
    spans, ends = (last - first)[last > first], last[last > first] < last.max()
    frames = (spans - spans.min() + ends).sum()
    return ends.sum() + 0.5, (frames + 0.5) * tracks.frame_interval
