"""One draw of a model whose scores are integrated out."""

from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.distributions import padded
from nobias_ppl.unmixing.kernels.integrated import draw_scores
from nobias_ppl.unmixing.sampler.block import Block
from nobias_ppl.unmixing.sampler.integrated import moves
from nobias_ppl.unmixing.sampler.integrated.target import State, Target
from nobias_ppl.unmixing.sampler.integrated.warm_up import SHORT_REACH, run_pilots
from nobias_ppl.unmixing.sampler.pilots import PilotedSampler
from nobias_ppl.unmixing.subspace.record import Subspace


class IntegratedSampler(PilotedSampler):
    """The moves of ``IntegratedMixture``. ``ReversibleJump`` describes the methods."""

    stranded = SHORT_REACH / 2
    array_update = "Hamiltonian, Metropolis and reversible jump"

    def __init__(self, model: pm.Model, block: Block, free: list[Any]) -> None:
        super().__init__(Target(model, block, free))
        self._log_residuals = {n: _log_residuals(block.subspace, n) for n in block.counts}

    def fit_proposals(self, point: Point, n_sweeps: int, target_accept: float) -> None:
        self.tunings, self.chances = run_pilots(self.target, point, n_sweeps, target_accept)
        # Few proposals are accepted, so many are made unless the number of factors is beyond doubt.
        self.default_jumps = 4 if self.chances.max() > 0.95 else 100

    def default_sweeps(self, count: int) -> int:
        return 1

    def start(self, rng: np.random.Generator, count: int, point: Point) -> State:
        tuning = self.tunings[count]
        state = self._pilot_state(tuning, point)
        batch, own, _ = moves.log_weights(rng, self.target, tuning, state, 20)
        return (
            self.target.at(batch[(own > -np.inf).argmax()], state.point)
            if own.max() > -np.inf
            else state
        )

    def jump(
        self, rng: np.random.Generator, state: State, n_jumps: int
    ) -> tuple[State, list[tuple[int, bool]]]:
        return moves.jump(rng, self.target, self.tunings, self.chances, state, n_jumps)

    def sweep(
        self, rng: np.random.Generator, state: State, n_sweeps: int
    ) -> tuple[State, dict[str, Any]]:
        space, stats = self.target.subspace, dict[str, float]()
        for _ in range(n_sweeps):
            state, stats = moves.sweep(rng, self.target, self.tunings[state.count], state)
        signal_shares, ratios = draw_scores(rng, state.vertices, state.layout)
        state, yields = self.target.move_yields(rng, state)
        ratios /= state.layout.weight
        amounts = signal_shares / yields
        return state, stats | {
            "mean_noise_variance": state.variance,
            "log_likelihood": ratios + state.layout.log_cloud + self._log_residuals[state.count],
            "scores": padded(
                amounts / amounts.sum(axis=1, keepdims=True), space.observed.shape
            ).astype(np.float32),
            "yields": padded(yields, (space.max_factors,)),
        }

    def _pilot_state(self, tuning: moves.Tuning, point: Point) -> State:
        scalars = {name: tuning.state.point[name] for name in self.target.scalar_names}
        return self.target.at(tuning.state.vertices.copy(), point | scalars)


def _log_residuals(subspace: Subspace, count: int) -> np.ndarray:
    """What turns the density of the whitened coordinates into that of all the genes."""
    n_axes, observed = count - 1, subspace.observed
    squares = ((observed[:, n_axes:-1] ** 2).sum(axis=1) + observed[:, -1]) / subspace.sample_noise
    variance = squares.mean() / (subspace.n_genes - n_axes)
    constant = (subspace.n_genes - n_axes) * np.log(2 * np.pi * variance * subspace.sample_noise)
    return -(squares / variance + constant) / 2 - np.log(subspace.spread[:n_axes]).sum()
