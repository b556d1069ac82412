"""One draw of a model with explicit scores."""

from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.kernels.scores import integrate_scores
from nobias_ppl.unmixing.sampler.block import Block
from nobias_ppl.unmixing.sampler.explicit.moves import (
    Tuning,
    jump,
    propose,
    sweep_block,
    update_concentration,
    update_scalar,
)
from nobias_ppl.unmixing.sampler.explicit.target import State, Target
from nobias_ppl.unmixing.sampler.explicit.warm_up import run_pilots
from nobias_ppl.unmixing.sampler.pilots import PilotedSampler

_SCORE_PROPOSALS = 5


class ExplicitSampler(PilotedSampler):
    """The moves of ``LinearMixture``. ``ReversibleJump`` describes the methods."""

    default_jumps, stranded = 2, 10
    array_update = "Gibbs, face, stretch and reversible jump"

    def __init__(self, model: pm.Model, block: Block, scalars: list[Any]) -> None:
        super().__init__(Target(model, block, scalars))

    def fit_proposals(self, point: Point, n_sweeps: int, target_accept: float) -> None:
        self.tunings, self.routes = run_pilots(self.target, point, n_sweeps)

    def default_sweeps(self, count: int) -> int:
        return 2 if self.target.block.readers else count + 1

    def start(self, rng: np.random.Generator, count: int, point: Point) -> State:
        for _ in range(20):
            state, weight = propose(rng, self.target, self.tunings[count], point)
            if np.isfinite(weight):
                return state
        return self._pilot_state(self.tunings[count], point)

    def jump(
        self, rng: np.random.Generator, state: State, n_jumps: int
    ) -> tuple[State, list[tuple[int, bool]]]:
        tries = []
        for _ in range(n_jumps):
            before = state.count
            state, tried, accepted = jump(rng, self.target, self.tunings, self.routes, state)
            tries.append((tried - before, accepted))
        return state, tries

    def sweep(
        self, rng: np.random.Generator, state: State, n_sweeps: int
    ) -> tuple[State, dict[str, Any]]:
        target, tuning, rates = self.target, self.tunings[state.count], np.zeros(3)
        for done in range(1, n_sweeps + 1):
            rates += sweep_block(rng, target, state, tuning.stretch_step)[:-1]
            for name, width in tuning.widths.items():
                # The concentration and the simplex's size hold each other back. The noise does not.
                if name in target.score_scalars:
                    state = update_concentration(rng, target, state, name, width)
                elif done == n_sweeps:
                    update_scalar(rng, target, state, name, width)
        arrays = state.vertices, state.scores, state.samples
        vertex, face, stretch = rates / max(n_sweeps, 1)
        return state, {
            "vertex_acceptance": vertex,
            "face_acceptance": face,
            "stretch_acceptance": stretch,
            "mean_noise_variance": (state.samples.variance / target.subspace.sample_noise).mean(),
            "log_likelihood": integrate_scores(rng, *arrays, _SCORE_PROPOSALS),
        }

    def _pilot_state(self, tuning: Tuning, point: Point) -> State:
        state = tuning.state.copy()
        state.point = {**point, **{name: state.point[name] for name in tuning.widths}}
        return self.target.evaluate(state)
