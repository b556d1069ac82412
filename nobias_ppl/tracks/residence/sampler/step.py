"""The PyMC step method of the residence model."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference import student_t
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.hamiltonian import DIVERGENT, leapfrog
from nobias_ppl.inference.model_graph import Point, slice_sample
from nobias_ppl.tracks.residence.classes import reported_chains, unsettled_counts
from nobias_ppl.tracks.residence.likelihood import SpansRV
from nobias_ppl.tracks.residence.sampler.atlas import Atlas, Region
from nobias_ppl.tracks.residence.sampler.sketch import Normal
from nobias_ppl.tracks.residence.sampler.target import Setting, Target

_FIRST_STEP_SIZE, _PATH, _MOST_LEAPS = 0.4, 1.4, 40
_SLICES, _LATE_SLICES = 1, 3
"""A run that outlasts its first check has tails that trajectories reach too seldom."""
_SLICE_WIDTH, _RESCALINGS = 10.0, 2
_PATIENCE = 8
"""Draws of the warm-up without a jump or a new spread, after which a chain starts again."""
_DEGREES, _WIDER = 5.0, 1.1
"""The proposal for the spread is a Student-t, a little wider than its posterior."""


class _State(NamedTuple):
    x: np.ndarray
    setting: Setting
    region: Region
    normal: Normal
    density: float


class ResidenceStep(BlockStep):
    """Hamiltonian moves within a mode, and jumps between modes and numbers of classes.

    It owns the count and every continuous variable of a model that holds ``observe_stays``, under
    whatever priors they have. Idle slots keep their priors, so no move changes the dimension.
    """

    name = "residence"
    kind = "residence"
    label_dims = ("slot",)
    unmonitored = ("bleaching_score",)
    default_tune_steps = 60
    max_draws = 4000
    seconds_per_draw = 0.005
    stats_dtypes_shapes: dict[str, Any] = {
        "sweeps": (int, []),
        "lp": (float, []),
        "acceptance_rate": (float, []),
        "jump_acceptance": (float, []),
        "spread_acceptance": (float, []),
        "step_size": (float, []),
    }

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None) -> None:
        self.model = model = pm.modelcontext(model)
        likelihoods = [v for v in model.observed_RVs if isinstance(v.owner.op, SpansRV)]
        if len(likelihoods) != 1:
            raise UnsupportedModelError(
                f"ResidenceStep samples one nb.observe_stays, but found {len(likelihoods)}. "
                "Put all the cells into one sample sheet."
            )
        self.stays, self._start = likelihoods[0].owner.op.stays, model.initial_point(0)
        self.target = target = Target(model, likelihoods[0], self._start)
        self.updates = {variable.name: "Hamiltonian, jumps" for variable in target.continuous}
        self.updates |= {target.count: "jumps between modes"} if target.count else {}
        self.n_labels = target.slots
        super().__init__(self.choose(model, vars, [model[name] for name in self.updates]), model)
        self._atlas: Atlas | None = None

    @property
    def atlas(self) -> Atlas:
        if self._atlas is None:
            self._atlas = Atlas(self.target, *self.target.read(self._start))
        return self._atlas

    def shared_memory(self, point: Point, seed: int) -> dict[str, Any]:
        """The search runs here, so that the chains' processes need not each repeat it."""
        return {"n_modes": sum(map(len, self.atlas.modes))}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        atlas, target, memory = self.atlas, self.target, self.memory
        before, (x, setting) = target.evaluations, target.read(point)
        region = atlas.region(x, setting)
        is_new = "step_size" not in memory and not self.given_start
        # A start in a minor mode can lead to a corner that no sketch describes.
        if region is None or is_new or (self.tune and memory.get("stalled", 0) > _PATIENCE):
            memory["stalled"] = 0
            x, setting, region = self._dispersed()
        normal = atlas.normal(region, setting.spread)
        step_size = memory.setdefault("step_size", _FIRST_STEP_SIZE)
        state, acceptance = self._glide(_State(x, setting, region, normal, np.nan), step_size)
        if self.tune and not any(region):
            memory["tuned"] = tuned = memory.get("tuned", 0) + 1
            memory["step_size"] *= np.exp((acceptance - self.target_accept) / (tuned + 3) ** 0.6)
        memory["draws"] = memory.get("draws", 0) + (not self.tune)
        for _ in range(_SLICES if memory["draws"] <= self.first_draws else _LATE_SLICES):
            state = self._slice(state)
        rescaled, jumped = [], []
        for _ in range(_RESCALINGS if len(setting.spread) else 0):
            earlier, state = state, self._rescale(state)
            rescaled.append(state is not earlier)
        for entry in [entry for entry, modes in enumerate(atlas.modes) if len(modes) > 1]:
            earlier, state = state, self._jump(state, entry)
            jumped.append(state is not earlier)
        memory["stalled"] = (
            0 if any(rescaled + jumped) or not any(state.region) else memory.get("stalled", 0) + 1
        )
        stats = {
            "sweeps": target.evaluations - before,
            "lp": state.density,
            "acceptance_rate": acceptance,
            "spread_acceptance": np.mean(rescaled or [False]),
            "jump_acceptance": np.mean(jumped or [False]),
            "step_size": step_size,
        }
        return target.point(state.x, state.setting), [stats]

    def _dispersed(self) -> tuple[np.ndarray, Setting, Region]:
        """A chain's start: any of the modes, and a point about it."""
        atlas, rng = self.atlas, self.rng
        region = tuple(int(rng.choice(len(chances), p=chances)) for chances in atlas.chances)
        counts, spread = atlas.setting(region)
        setting = Setting(counts, rng.normal(spread, atlas.spread_sd))
        normal = atlas.normal(region, setting.spread)
        x = normal.mean + normal.shift(rng.normal(0, 0.7, len(normal.mean)))
        return x, setting, atlas.region(x, setting) or region

    def _chosen(self, old: _State, new: _State, log_ratio: float) -> _State:
        """A move is undone by the sketch of the region that it aimed for, so it must end there."""
        accepted = -self.rng.standard_exponential() < log_ratio
        return new if accepted and self.atlas.region(new.x, new.setting) == new.region else old

    def _glide(self, state: _State, step_size: float) -> tuple[_State, float]:
        """One Hamiltonian trajectory, with the sketch's precision as the mass."""
        (x, setting, _, normal, _), rng = state, self.rng
        leaps = min(_MOST_LEAPS, int(np.ceil(_PATH * rng.uniform(0.7, 1.3) / step_size)))
        size = step_size * rng.uniform(0.8, 1.2)
        # Shorter steps free a chain from a narrow place, and a mode with a spare class has many.
        if any(state.region) or rng.random() < 0.1:
            leaps, size = 2 * leaps, size * np.exp(rng.uniform(-2.5, -0.3))
        density, gradient = self.target(x, setting)
        state, momentum = state._replace(density=density), rng.normal(size=len(x))
        energy = momentum @ momentum / 2 - density

        def force(x: np.ndarray) -> np.ndarray | None:
            nonlocal density
            density, gradient = self.target(x, setting)
            return normal.slope(gradient) if density > -energy - DIVERGENT else None

        def fly(x: np.ndarray, momentum: np.ndarray) -> np.ndarray:
            return x + size * normal.shift(momentum)

        end = leapfrog(x, momentum, normal.slope(gradient), force, fly, size, leaps)
        if end is None or not np.abs(momentum).max() < 1e6:
            return state, 0.0
        log_ratio = float(energy - momentum @ momentum / 2 + density)
        new = state._replace(x=end, density=density)
        return self._chosen(state, new, log_ratio), float(np.exp(min(0, log_ratio)))

    def _slice(self, state: _State) -> _State:
        """Along one variable. A long tail or a steep wall, which stalls a trajectory, cannot."""
        if not (chances := self.atlas.skews(state.region)).any():
            return state
        index = self.rng.choice(len(chances), p=chances)
        # Where the likelihood is flat, as for a hidden time, the others should not follow.
        alone = self.rng.random() < 0.5
        direction = 1.0 * (np.arange(len(chances)) == index) if alone else state.normal.along(index)
        known = {0.0: state.density}

        def density(distance: float) -> float:
            if distance not in known:
                known[distance] = self.target.density(state.x + distance * direction, state.setting)
            return known[distance]

        found = slice_sample(density, 0.0, self.rng, _SLICE_WIDTH)
        new = state._replace(x=state.x + found * direction, density=known[found])
        return self._chosen(state, new, np.inf)

    def _carry(self, state: _State, setting: Setting, region: Region, log_odds: float) -> _State:
        """Propose the same standard coordinates under another sketch (Green 2003).

        ``log_odds`` is the log chance of proposing the way back, over that of the way there.
        """
        try:
            normal = self.atlas.normal(region, setting.spread)
        except np.linalg.LinAlgError:
            return state
        x = normal.mean + normal.shift(state.normal.standard(state.x))
        new = _State(x, setting, region, normal, self.target.density(x, setting))
        log_ratio = new.density - state.density + normal.log_volume - state.normal.log_volume
        return self._chosen(state, new, log_ratio + log_odds)

    def _rescale(self, state: _State) -> _State:
        """To a spread between cells that is drawn afresh."""
        centre, scale = self.atlas.setting(state.region).spread, _WIDER * self.atlas.spread_sd
        old = (state.setting.spread - centre) / scale
        new = student_t.draw(len(scale), _DEGREES, self.rng)
        log_odds = student_t.log_density(old, _DEGREES) - student_t.log_density(new, _DEGREES)
        setting = Setting(state.setting.counts, centre + scale * new)
        return self._carry(state, setting, state.region, log_odds)

    def _jump(self, state: _State, entry: int) -> _State:
        """To another mode of one condition, which as a rule has another count."""
        chances, old = self.atlas.chances[entry], state.region[entry]
        others = np.where(np.arange(len(chances)) == old, 0, chances)
        new = int(self.rng.choice(len(chances), p=others / others.sum()))
        region = (*state.region[:entry], new, *state.region[entry + 1 :])
        here, there = self.atlas.setting(state.region), self.atlas.setting(region)
        setting = Setting(there.counts, state.setting.spread + there.spread - here.spread)
        back, forth = (chances[i] * (1 - chances[i]) for i in (old, new))
        return self._carry(state, setting, region, np.log(back / forth))

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        return reported_chains(aligned["posterior"].to_dataset(), self.stays)

    def agrees(self, aligned: xr.DataTree) -> bool:
        return not unsettled_counts(aligned["posterior"].to_dataset(), self.stays)

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        aligned["stays"] = self.stays.to_dataset()
        return aligned
