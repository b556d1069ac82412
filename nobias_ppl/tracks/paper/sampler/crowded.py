"""The moves for tracks that need many states (section 5 of samplers/hdp_hmm.md)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nobias_ppl.tracks.paper.kernels.blocked_sweep import (
    Parameters,
    label_among,
    occupied,
    sweep_occupied,
)
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, PackedSteps
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations
from nobias_ppl.tracks.paper.kernels.split_merge import (
    split_and_merge,
    weigh_current,
    weigh_proposed,
)
from nobias_ppl.tracks.paper.sampler.modes import Mode, Occupied, fit_mode, is_known, log_proposal
from nobias_ppl.tracks.paper.sampler.start import scattered_covariances

CROWDED = 5
"""With fewer occupied states, splits and merges cross between the modes unaided."""
_PILOTS, _ROUNDS, _JUMPS, _SWEEPS = 16, 400, 12, 8
_UNANIMOUS = 4
"""The survey ends early if this many pilots find one and the same mode."""
_SETTLING, _THINNING = 400, 5
_GLANCE, _DRAWS = 200, 4000
"""The draws that tell whether a pilot's mode is new, and those to which a new one is fitted."""


def survey_sweeps(modes: int) -> int:
    each = _ROUNDS * (_JUMPS + _SWEEPS) + _SETTLING + _GLANCE * _THINNING
    return (_PILOTS if modes > 1 else _UNANIMOUS) * each + modes * _DRAWS * _THINNING


@dataclass
class Crowded:
    """A posterior with conjugate emissions, at the present concentrations."""

    rng: np.random.Generator
    data: PackedSteps
    hyper: Concentrations
    prior: NormalInverseWishart
    seeds: np.ndarray

    def _sweep(self, state: Parameters, labelling: Labelling, sweeps: int) -> Labelling:
        given = self.hyper, self.prior, True
        return sweep_occupied(self.rng, self.data, state, *given, labelling, sweeps)

    def _cool(self, state: Parameters, labelling: Labelling) -> tuple[Parameters, Labelling]:
        """Let new states come at no price, and then raise the price slowly.

        Among overlapping states a new one earns its price only after the others have made room.
        """
        for gamma in np.geomspace(max(self.hyper.weights, 1), self.hyper.weights, _ROUNDS).tolist():
            cheap = self.hyper._replace(weights=gamma)
            state, labelling, _ = split_and_merge(
                self.rng, self.data, state, cheap, self.prior, labelling, _JUMPS, self.seeds
            )
            labelling = self._sweep(state, labelling, _SWEEPS)
        return state, labelling

    def _draws(self, state: Parameters, labelling: Labelling) -> Iterator[Occupied]:
        """At a fixed count, without end."""
        labelling = self._sweep(state, labelling, _SETTLING)
        while True:
            labelling = self._sweep(state, labelling, _THINNING)
            yield Occupied.among(state, occupied(labelling.counts))

    def survey(self, like: Parameters, step_size: np.ndarray) -> list[Mode]:
        """The modes that pilots find from dispersed starts."""
        length, modes = len(like.weights), list[Mode]()
        for pilot in range(_PILOTS):
            if pilot == _UNANIMOUS and len(modes) < 2:
                break
            rows = 0.2 / length + 0.8 * np.vstack([np.eye(length), np.full(length, 1 / length)])
            covariance = scattered_covariances(step_size, like.covariance.shape, self.rng)
            state = Parameters(rows[-1].copy(), rows, 0 * like.mean, covariance)
            every = np.arange(length), np.empty(0, np.int8)
            labelling = self._sweep(state, label_among(self.rng, self.data, state, *every), 1)
            draws = self._draws(*self._cool(state, labelling))
            first = list(islice(draws, _GLANCE))
            if len(first[0].weights) > 1 and not is_known(first, modes):
                modes.append(fit_mode(list(islice(draws, _DRAWS)), self.hyper.transition))
        return modes

    @np.errstate(all="ignore")  # A point without a density is rejected.
    def jump(
        self,
        modes: Sequence[Mode],
        state: Parameters,
        labelling: Labelling,
        tries: int,
        start: bool = False,
    ) -> tuple[Parameters, Labelling, int]:
        """Independent proposals from the modes. What it returns is as for ``split_and_merge``.

        To ``start`` a chain, the first proposal that has a density is taken, and no other.
        """
        rng, alpha, length = self.rng, self.hyper.transition, len(state.weights)
        given, accepted = (self.hyper, self.prior), 0
        current = weigh_current(rng, self.data, state, *given, labelling)[1]
        here = Occupied.among(state, occupied(labelling.counts))
        current -= log_proposal(modes, here, alpha, length)
        for _ in range(tries if start or np.isfinite(current) else 0):
            if not (states := modes[int(rng.integers(len(modes)))].draw(alpha, rng)):
                continue
            slots = rng.permutation(length)[: len(states.weights)]
            placed = states.placed(state, slots)
            *new, proposed = weigh_proposed(rng, self.data, placed, *given, np.sort(slots))
            proposed -= log_proposal(modes, states, alpha, length)
            if np.isfinite(proposed) and (start or -rng.exponential() < proposed - current):
                (state, labelling), current, accepted = new, proposed, accepted + 1
                if start:
                    break
        return state, labelling, accepted
