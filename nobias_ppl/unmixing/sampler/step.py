"""The PyMC step method of the unmixing models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.results import alignment
from nobias_ppl.unmixing.sampler.block import Block
from nobias_ppl.unmixing.sampler.explicit.chain import ExplicitSampler
from nobias_ppl.unmixing.sampler.explicit.moves import swap_labels
from nobias_ppl.unmixing.sampler.integrated.chain import IntegratedSampler

JUMPS = ("switch", "birth", "death")
_RESCUE_DRAW = 10


class ReversibleJump(BlockStep):
    """Samples the number of factors, the vertices, the scores and the scalars above them.

    The scalars may have any prior, hyperprior or Potential. The step reads them from the model.

    The moves are a sampler's, of which each likelihood has one. It can ``start`` a chain at a
    given R, ``jump``, ``sweep`` at a fixed R, and in warm-up ``rescue`` a chain that is stranded
    far below the best evidence.

    Args:
        vars: the variables to take. By default the block, and the scalars that it descends from.
        sweeps: sweeps at a fixed number of factors in each draw. The default grows up to fourfold
            as a run grows long, since it then mixes slowly and every draw is stored.
        jumps: births, deaths or switches tried in each draw.
        pilot_sweeps: sets the length of the runs that shape the jumps' proposals.
    """

    name = "reversible_jump"
    kind = "unmix"
    default_tune_steps = 100
    first_draws = 400
    stats_dtypes_shapes: dict[str, Any] = {
        "n_factors": (int, []),
        "first_n_factors": (int, []),
        "exchangeable": (bool, []),
        "sweeps": (int, []),
        "mean_noise_variance": (float, []),
        **{f"{move}_acceptance": (float, []) for move in ("vertex", "face", "stretch")},
        **{f"{move}_{what}": (int, []) for move in JUMPS for what in ("tried", "accepted")},
    }

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        model: pm.Model | None = None,
        sweeps: int | None = None,
        jumps: int | None = None,
        pilot_sweeps: int = 800,
    ) -> None:
        model = pm.modelcontext(model)
        self.block = block = Block(model)
        if vars is not None:  # The block may go unsaid.
            vars = [*(vars if isinstance(vars, list | tuple) else [vars]), *block.needed]
        variables = self.choose(model, vars, block.needed, block.scalars + block.yields)
        super().__init__(variables, model)
        scalars = [rv for rv in block.scalars if rv in variables]
        yields = [rv for rv in block.yields if rv in variables]
        sampler = IntegratedSampler if block.integrated else ExplicitSampler
        self.sampler: Any = sampler(model, block, scalars + yields)
        self.updates = {rv.name: "slice sampling and reversible jump" for rv in scalars}
        self.updates |= {rv.name: "slice sampling" for rv in yields}
        self.updates |= {rv.name: sampler.array_update for rv in block.arrays}
        if block.count is not None:
            self.updates[block.count.name] = "reversible jump"
        self.unmonitored = tuple(rv.name for rv in block.needed)
        self._model = model
        self.sweeps, self.jumps, self.pilot_sweeps = sweeps, jumps, pilot_sweeps

        n_samples, most = shape = block.subspace.observed.shape
        # Every draw of the scores is stored, so a larger matrix gets fewer before giving up.
        self.max_draws = int(np.clip(7e6 / (n_samples * most), 1000, 6000))
        recorded: dict[str, Any] = {"log_likelihood": np.dtype((float, (n_samples,)))}
        if block.integrated:
            recorded |= {
                "scores": np.dtype((np.float32, shape)),
                "yields": np.dtype((float, (most,))),
            }
            recorded |= {"energy": float, "diverging": bool}
        self.stats_dtypes_shapes = self.stats_dtypes_shapes | {
            k: (v, []) for k, v in recorded.items()
        }
        self.stats_dtypes = [{k: dtype for k, (dtype, _) in self.stats_dtypes_shapes.items()}]
        self._initial_point = model.initial_point(random_seed=0)
        self.fit_proposals()

    def fit_proposals(self) -> None:
        """Tune to the data. After ``pm.set_data`` it speeds mixing, and is optional."""
        self.sampler.read_data()
        self.sampler.fit_proposals(self._initial_point, self.pilot_sweeps, self.target_accept)
        self._tuned_to = self.target_accept

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._tuned_to != self.target_accept:
            self.fit_proposals()
        self.sampler.read_data()
        # A chain's number reaches a step only in its seed, as our driver or pm.sample made it.
        seed: Any = rng.bit_generator.seed_seq
        chain = seed.entropy[-1] if np.ndim(seed.entropy) else (*seed.spawn_key, 0)[0]
        self.memory = {"first": (max if chain % 2 else min)(self.sampler.tunings), "draws": 0}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        rng, sampler, memory = self.rng, self.sampler, self.memory
        if memory["draws"] or self.given_start.intersection(self.updates):
            state = sampler.unpack(point)
        else:
            state = sampler.start(rng, memory["first"], point)
        n_jumps = sampler.default_jumps if self.jumps is None else self.jumps
        if not memory["draws"]:
            # Once a chain has settled among far too many factors, proposals compete badly with it.
            memory["first"], n_jumps = state.count, 25 * n_jumps
        memory["draws"] += 1
        stats: dict[str, Any] = dict.fromkeys(self.stats_dtypes_shapes, 0)
        state, tries = sampler.jump(rng, state, n_jumps)
        for change, accepted in tries:
            move = "birth" if change > 0 else "death" if change < 0 else "switch"
            stats[f"{move}_tried"] += 1
            stats[f"{move}_accepted"] += accepted
        if self.tune and memory["draws"] == _RESCUE_DRAW:
            state = sampler.rescue(state)

        checks = (memory["draws"] - 1) // (self.default_tune_steps + self.first_draws)
        usual = sampler.default_sweeps(state.count) * min(checks + 1, 4)
        sweeps = usual if self.sweeps is None else self.sweeps
        if not (self.tune or self.block.integrated):
            # Until the user's own variables have taken to the factors, any two could swap.
            state = swap_labels(rng, sampler.target, state)
        state, recorded = sampler.sweep(rng, state, sweeps)
        recorded["log_likelihood"] += self.block.subspace.log_offset
        stats |= recorded | {"n_factors": state.count, "first_n_factors": memory["first"]}
        stats |= {
            "sweeps": sweeps,
            "exchangeable": self.block.exchangeable and not self.block.derived,
        }
        return sampler.pack(state), [stats]

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        if self.block.integrated or not self.block.exchangeable:
            return idata
        idata = alignment.relabelled(idata, *(rv.name for rv in self.block.arrays))
        if self.block.derived:
            posterior = idata["posterior"].to_dataset()
            derived = pm.compute_deterministics(
                posterior,
                var_names=self.block.derived,
                model=self._model,
                progressbar=False,
                compile_kwargs={"mode": "FAST_COMPILE"},
            )
            idata["posterior"] = posterior.assign(derived.data_vars)
        return idata

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        names = [rv.name for rv in self.block.arrays]
        return alignment.monitored(aligned, self.block.subspace, *names)

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        return alignment.with_records_in_place(
            aligned, self.block.subspace, self.block.mixture.name
        )
