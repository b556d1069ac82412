"""The PyMC step method of the model with a reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.hamiltonian import DIVERGENT
from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.reference.rows import Rows, is_by_sample
from nobias_ppl.unmixing.results.alignment import some_samples

_PILOT_WINDOWS = (6, 10, 14, 20)
# Each block's mean path, in standard deviations, and its most leaps.
_PATHS = {"samples": (1.8, 30), "shared": (2.2, 60)}


class ReferenceStep(BlockStep):
    """Samples every continuous variable of the model with a reference, from its own density.

    The variables along ``specimen`` move in all samples at once, and each sample's move is accepted
    by itself, so a draw costs the same for each sample however many there are. The other variables
    then move together. Both mass matrices are the mean curvature in a short pilot run, which starts
    each variable at the model's ``pm.Data`` named ``start_`` and its name, if there is one.

    Args:
        vars: the variables to take. By default, all the continuous ones.
        hidden: the names of variables that ``nb.sample`` need not store.
    """

    name = "reference"
    kind = "unmix"
    default_tune_steps = 50
    first_draws = 600
    target_accept = 0.9
    stats_dtypes_shapes: dict[str, Any] = {
        "sweeps": (int, []),
        "diverging": (bool, []),
        **{f"{block}_acceptance": (float, []) for block in _PATHS},
    }

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        model: pm.Model | None = None,
        hidden: tuple[str, ...] = (),
    ) -> None:
        model = pm.modelcontext(model)
        continuous = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
        variables = self.choose(model, vars, [], continuous)
        super().__init__(variables, model)
        point, amounts = model.initial_point(random_seed=0), []
        for rv in variables:
            start, transform = model.named_vars.get(f"start_{rv.name}"), model.rvs_to_transforms[rv]
            if start is not None and transform is None:
                point[rv.name] = start.get_value()
            elif start is not None and transform is pm.distributions.transforms.log:
                point[model.rvs_to_values[rv].name] = np.asarray(np.log(start.get_value()))
                amounts.append(rv)
        self._start = {value.name: point[value.name] for value in self.vars}
        by_sample = [rv for rv in variables if is_by_sample(model, rv)]
        n_samples, n_types = (len(model.coords[dim]) for dim in ("specimen", "type"))
        blocks = {
            "samples": (by_sample, n_samples),
            "shared": ([rv for rv in variables if rv not in by_sample], 1),
        }
        self.blocks = {
            name: Rows(model, members, amounts, n_rows, point)
            for name, (members, n_rows) in blocks.items()
            if members
        }
        self.hidden = hidden
        self.updates = {rv.name: "Hamiltonian" for rv in variables}
        self.unmonitored = tuple(rv.name for rv in by_sample)
        # Every draw of the scores is stored, so a larger matrix gets fewer before giving up.
        self.max_draws = int(np.clip(7e6 / (n_samples * n_types), 1000, 3000))

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        for rows in self.blocks.values():
            rows.last = None  # pm.set_data may have changed the density.

    def shared_memory(self, point: Point, seed: int) -> dict[str, Any]:
        rng, point, memory = np.random.default_rng(seed), point | self._start, dict[str, Any]()
        for name, rows in self.blocks.items():
            amounts = np.exp(rows.values(point)[:, : rows.n_amounts])
            # Far below the knees the amounts move as logs, which gives their relative errors.
            errors = np.linalg.norm(_inverse_root(rows.curvature(point, 1e3 * amounts)), axis=2)
            knees = amounts * np.clip(errors[:, : rows.n_amounts], 0.1, 1) / 2
            tuning = memory[name] = {"knees": knees, "step": np.full((rows.n_rows, 1), 0.3)}
            total, count = rows.curvature(point, knees), 1
            for window in _PILOT_WINDOWS:
                tuning["root"] = _inverse_root(total / count)
                for done in range(window):
                    point = self._move(rng, point, name, tuning, 0.5)[0]
                    if done % 2:
                        total, count = total + rows.curvature(point, knees), count + 1
            tuning["root"] = _inverse_root(total / count)
        return memory | {"start": {name: point[name] for name in self._start}}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        memory, stats = self.memory, dict[str, Any](sweeps=1, diverging=False)
        if not memory:
            memory |= self.shared_memory(point, int(self.rng.integers(2**31)))
        if "draws" not in memory and not self.given_start:
            point = point | memory["start"]
        memory["draws"] = memory.get("draws", 0) + 1
        stats |= {f"{name}_acceptance": np.nan for name in _PATHS}
        for name in self.blocks:
            rate = self.tune * 0.5 / np.sqrt(memory["draws"])
            point, gain = self._move(self.rng, point, name, memory[name], rate)
            stats[f"{name}_acceptance"] = np.exp(-np.maximum(gain, 0)).mean()
            stats["diverging"] |= bool(np.median(gain) > DIVERGENT)
        return point, [stats]

    def _move(
        self, rng: np.random.Generator, point: Point, name: str, tuning: dict[str, Any], rate: float
    ) -> tuple[Point, np.ndarray]:
        """A move of one block, after which its steps are tuned at `rate`."""
        (path, most), steps = _PATHS[name], tuning["step"]
        leaps = int(np.clip(rng.uniform(0.4, 1.6) * path / np.quantile(steps, 0.25), 2, most))
        step = steps * rng.uniform(0.6, 1.2, steps.shape)
        rows = self.blocks[name]
        point, gain = rows.move(rng, point, tuning["knees"], tuning["root"], step, leaps)
        surplus = np.exp(-np.maximum(gain, 0)) - self.target_accept
        tuning["step"] = np.minimum(steps * np.exp(rate * surplus)[:, None], 1)
        return point, gain

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        return {"scores": some_samples(aligned["posterior"]["scores"].to_numpy())}


def _inverse_root(curvature: np.ndarray) -> np.ndarray:
    """A factor of the inverse, where a direction that bends little or upward is given a bound."""
    sizes, vectors = np.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
    return vectors / np.sqrt(np.maximum(abs(sizes), 0.05))[:, None]
