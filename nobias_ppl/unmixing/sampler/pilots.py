"""What the two samplers share of their pilots: short runs at each number of factors.

The pilots tune the moves and shape the jumps' proposals. They use a fixed seed and run before any
chain. Their quality sets how well a chain mixes, and has no bearing on what it converges to.
"""

from typing import Any

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import Point

type Tunings = dict[int, Any]
"""For each number of factors, what its pilot found, with a rough ``log_evidence``."""


def best_of(tunings: Tunings) -> Any:
    return max(tunings.values(), key=lambda tuning: tuning.log_evidence)


def within_reach(tunings: Tunings, counts: Any, nats: float) -> list[int]:
    """The numbers of factors that are worth a longer run. ``counts`` are all that were tried."""
    if not tunings:
        raise UnsupportedModelError(
            f"At its initial point, the model gives no probability to {counts} "
            "factors, which are all that the subspace allows. Widen the prior."
        )
    least = best_of(tunings).log_evidence - nats
    return [count for count, tuning in tunings.items() if tuning.log_evidence >= least]


class PilotedSampler:
    """In warm-up, a chain that is ``stranded`` nats below the best pilot is put where it ended."""

    stranded: float
    tunings: Tunings

    def __init__(self, target: Any) -> None:
        self.target = target
        self.read_data, self.unpack, self.pack = target.read_data, target.unpack, target.pack

    def rescue(self, state: Any) -> Any:
        best = best_of(self.tunings)
        if self.tunings[state.count].log_evidence < best.log_evidence - self.stranded:
            return self._pilot_state(best, state.point)
        return state

    def _pilot_state(self, tuning: Any, point: Point) -> Any:
        raise NotImplementedError
