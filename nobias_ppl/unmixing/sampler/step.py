"""The PyMC step method of the unmixing models."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.kernels.scores import integrate_scores
from nobias_ppl.unmixing.kernels.sweep import swap_labels
from nobias_ppl.unmixing.results.alignment import aligned_factors, at_count, most_probable
from nobias_ppl.unmixing.sampler.moves import (
    Tuning,
    jump,
    propose,
    sweep_block,
    update_concentration,
    update_scalar,
)
from nobias_ppl.unmixing.sampler.target import State, Target, mixtures_in
from nobias_ppl.unmixing.sampler.warm_up import WITHIN_REACH, run_pilots

JUMPS = ("birth", "death", "switch")
_SWEEP_MOVES = ("vertex", "face", "stretch")
_MONITORED_SAMPLES = 24
_SCORE_PROPOSALS = 4
_RESCUE_DRAW = 10


class ReversibleJump(BlockStep):
    """Samples the number of factors, the vertices, the scores and the scalars above them.

    The scalars may have any prior, hyperprior or Potential. The step reads them from the model.

    Args:
        vars: the scalars to take besides the block. By default, all that it descends from.
        sweeps: sweeps at a fixed number of factors in each draw. By default R + 1, and up to four
            times that as a run grows long, since it then mixes slowly and every draw is stored.
        jumps: births, deaths or switches tried in each draw.
        pilot_sweeps: the length of the runs that shape the jumps' proposals.
    """

    name = "reversible_jump"
    kind = "unmix"
    default_tune_steps = 100
    first_draws = 400
    stats_dtypes_shapes: dict[str, Any] = {
        "n_factors": (int, []),
        "first_n_factors": (int, []),
        "sweeps": (int, []),
        "mean_noise_variance": (float, []),
        **{f"{move}_acceptance": (float, []) for move in _SWEEP_MOVES},
        **{f"{move}_{what}": (int, []) for move in JUMPS for what in ("tried", "accepted")},
    }

    def __init__(
        self,
        vars: Any = None,
        *,
        model: pm.Model | None = None,
        sweeps: int | None = None,
        jumps: int = 2,
        pilot_sweeps: int = 800,
    ) -> None:
        model = pm.modelcontext(model)
        scalars = None if vars is None else [model.values_to_rvs.get(v, v) for v in vars]
        self.target = target = Target(model, scalars)
        jumped = [*target.blocks, *target.counted]
        if foreign := [rv.name for rv in scalars or [] if rv not in (*jumped, *target.scalars)]:
            raise UnsupportedModelError(
                f"The reversible-jump step takes only continuous scalars, not {foreign}. "
                "Leave them out of vars, and NUTS or another step will take them."
            )
        super().__init__([*jumped, *target.scalars], model)
        self.updates = {rv.name: "slice sampling and reversible jump" for rv in target.scalars}
        self.updates |= {
            rv.name: "Gibbs, face, stretch and reversible jump" for rv in target.blocks
        }
        if target.imbalance in target.blocks:
            self.updates[target.imbalance.name] = "Metropolis and reversible jump"
        if target.counted:
            self.updates[target.count.name] = "reversible jump"
        self.sweeps, self.jumps, self.pilot_sweeps = sweeps, jumps, pilot_sweeps
        # Every draw of the scores is stored, so a larger matrix gets fewer before giving up.
        self.max_draws = int(np.clip(7e6 / target.subspace.observed.size, 1000, 6000))
        pointwise = np.dtype((float, (len(target.subspace.samples),)))
        self.stats_dtypes_shapes = {**self.stats_dtypes_shapes, "log_likelihood": (pointwise, [])}
        self.stats_dtypes = [{k: dtype for k, (dtype, _) in self.stats_dtypes_shapes.items()}]
        self._initial_point = model.initial_point(random_seed=0)
        self.fit_proposals()

    def fit_proposals(self) -> None:
        """Tune to the data. After ``pm.set_data`` it speeds mixing, and is optional."""
        self.target.read_data()
        self.tunings, self.routes = run_pilots(self.target, self._initial_point, self.pilot_sweeps)

    @classmethod
    def claims(cls, model: pm.Model) -> bool:
        return bool(mixtures_in(model))

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.target.read_data()
        # A chain's number reaches a step only in its seed, as our driver or pm.sample made it.
        seed: Any = rng.bit_generator.seed_seq
        chain = seed.entropy[-1] if np.ndim(seed.entropy) else (*seed.spawn_key, 0)[0]
        self.memory = {"first": (max if chain % 2 else min)(self.tunings), "draws": 0}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        rng, target = self.rng, self.target
        state = target.unpack(point) if self.memory["draws"] else self._start(point)
        # Once a chain has settled among far too many factors, proposals compete badly with it.
        n_jumps = self.jumps * (1 if self.memory["draws"] else 25)
        self.memory["draws"] += 1
        stats: dict[str, Any] = dict.fromkeys(self.stats_dtypes_shapes, 0)
        for _ in range(n_jumps):
            before = state.count
            state, tried, accepted = jump(rng, target, self.tunings, self.routes, state)
            move = "birth" if tried > before else "death" if tried < before else "switch"
            stats[f"{move}_tried"] += 1
            stats[f"{move}_accepted"] += accepted

        if self.tune and self.memory["draws"] == _RESCUE_DRAW:
            state = self._rescue(state)
        tuning, rates = self.tunings[state.count], np.zeros(len(_SWEEP_MOVES))
        prior = target.subspace.candidates[state.count].prior
        swap_labels(rng, state.vertices, state.scores, state.imbalance, prior)
        checks = (self.memory["draws"] - 1) // (self.default_tune_steps + self.first_draws)
        sweeps = (state.count + 1) * min(checks + 1, 4) if self.sweeps is None else self.sweeps
        for done in range(1, sweeps + 1):
            rates += sweep_block(rng, target, state, tuning.stretch_step)[:-1]
            for name, width in tuning.widths.items():
                # The concentration and the simplex's size hold each other back. The noise does not.
                if name in target.score_scalars:
                    state = update_concentration(rng, target, state, name, width)
                elif done == sweeps:
                    update_scalar(rng, target, state, name, width)
        for move, rate in zip(_SWEEP_MOVES, rates, strict=True):
            stats[f"{move}_acceptance"] = rate / max(sweeps, 1)
        stats.update(
            n_factors=state.count,
            first_n_factors=self.memory["first"],
            sweeps=sweeps,
            mean_noise_variance=state.samples.variance.mean(),
            log_likelihood=integrate_scores(
                rng, state.vertices, state.imbalance, state.samples, _SCORE_PROPOSALS
            ),
        )
        return target.pack(state), [stats]

    def _start(self, point: Point) -> State:
        """A draw from the heavy-tailed proposal, at the fewest or the most factors."""
        tuning = self.tunings[self.memory["first"]]
        for _ in range(20):
            state, weight = propose(self.rng, self.target, tuning, point)
            if np.isfinite(weight):
                return state
        return self._pilot_state(tuning, point)

    def _rescue(self, state: State) -> State:
        """In warm-up, restart a chain that is stranded far below the best evidence.

        That happens when the best model's vertices have so little room that few proposals fit.
        """
        best = max(self.tunings.values(), key=lambda tuning: tuning.log_evidence)
        if self.tunings[state.count].log_evidence < best.log_evidence - 3 * WITHIN_REACH:
            return self._pilot_state(best, state.point)
        return state

    def _pilot_state(self, tuning: Tuning, point: Point) -> State:
        state = tuning.state.copy()
        state.point = {**point, **{name: state.point[name] for name in tuning.widths}}
        return self.target.evaluate(state)

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        posterior = idata["posterior"].to_dataset()
        names = [block.name for block in self.target.blocks]
        counts = idata["sample_stats"]["n_factors"].to_numpy()
        arrays = aligned_factors(counts, *(posterior[name].to_numpy() for name in names))
        for name, array in zip(names, arrays, strict=True):
            posterior[name] = posterior[name].copy(data=array)
        idata["posterior"] = posterior
        return idata

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        """The number of factors and, at the most probable, the rest with some scores."""
        posterior, target = aligned["posterior"], self.target
        counts = aligned["sample_stats"]["n_factors"].to_numpy()
        count = most_probable(counts)
        chains, draws = at_count(counts, count)
        scores = posterior[target.scores.name].to_numpy()
        stride = -(-scores.shape[2] // _MONITORED_SAMPLES)
        quantities = {rv.name: posterior[rv.name].to_numpy() for rv in target.scalars}
        quantities["vertices"] = posterior[target.vertices.name].to_numpy()[
            ..., :count, : count - 1
        ]
        quantities["scores"] = scores[:, :, ::stride, :count]
        return {"n_factors": counts} | {k: array[chains, draws] for k, array in quantities.items()}

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        """Move each sample's log-likelihood, with its scores integrated out, to where LOO looks."""
        stats = aligned["sample_stats"].to_dataset()
        pointwise = stats["log_likelihood"]
        aligned["sample_stats"] = stats.drop_dims(pointwise.dims[-1:])
        pointwise = pointwise.rename({pointwise.dims[-1]: "specimen"})
        pointwise["specimen"] = self.target.subspace.samples
        aligned["log_likelihood"] = xr.Dataset({self.target.mixture.name: pointwise})
        return aligned
