"""Following a state that the data hold loosely, along the ridge on which its D can change.

Such a ridge bends, and is often far longer than the curvature at its mode says.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nobias_ppl.tracks.camera.sampler.curvature import Peak, climb
from nobias_ppl.tracks.camera.sampler.reference import Reference
from nobias_ppl.tracks.camera.sampler.target import Target

_LOOSE = 0.15
_STOPS, _WIDTH = (2.5, 4.0, 5.5, 7.0, 8.5), 0.7
"""Where a value is held, and how tightly, in the mode's standard deviations."""
_AS_A_NORMAL = -(_STOPS[0] ** 2 / (1 + _WIDTH**2) + np.log1p(_WIDTH**-2)) / 2
"""The log share of the evidence that the first stop would have, were the mode normal."""


def loose(target: Target, mode: Peak) -> dict[int, tuple[int, float]]:
    """For each state whose first value is uncertain, its place in x and its standard deviation."""
    sds = np.zeros(len(mode.active))
    sds[mode.active] = np.sqrt(np.diag(mode.covariance))
    firsts = target.columns[: mode.state.n, :1].ravel().tolist()
    return {k: (index, sds[index]) for k, index in enumerate(firsts) if sds[index] > _LOOSE}


def stretches(target: Target, reference: Reference, mode: Peak, least: float) -> Iterator[Peak]:
    """The parts of a mode's ridges that its sketch would miss, down to a log-evidence."""
    for index, sd in loose(target, mode).values():
        place = mode.active[:index].sum()
        for side in (-1, 1):
            last, floor = mode, max(least, mode.log_evidence + _AS_A_NORMAL + 0.3)
            for stop in _STOPS:
                centre, x = mode.state.x[index] + side * stop * sd, last.state.x.copy()
                along = last.covariance[place] / last.covariance[place, place]
                x[last.active] += 0.7 * (centre - x[index]) * along
                target.tether = index, centre, _WIDTH * sd
                found = climb(target, reference, replace(last.state, x=x), floor)
                target.tether = None
                if not found or found.log_evidence < floor or (found.active != mode.active).any():
                    break
                last, floor = found._replace(state=target.evaluate(found.state)), least
                yield last
