"""The sticky HDP where it is not conjugate: inside an expression, or under a Potential."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, log_expit, xlogy

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, parents, slice_sample
from nobias_ppl.tracks.hdp.block import parameters

_LEAST = 1e-250
_WIDTHS = (2, 10, 400)
"""Windows in the logit. A small concentration spreads it over hundreds."""


class SlicedHDP:
    """Slice sampling of each probability given the labels. The rest of its row keeps its ratios.

    Unlike a conjugate draw, this reads the densities of β and π, so they must not underflow.
    """

    def __init__(self, model: pm.Model, likelihood: Any, variables: list[Any]) -> None:
        initial, transition, *emission = parameters(likelihood)
        if read := [v for v in parents(model, emission) if v in variables]:
            raise UnsupportedModelError(
                f"'{read[0].name}' is read by the emissions of '{likelihood.name}', which its "
                "update would ignore. Give the emissions a variable of their own."
            )
        self.variables = variables
        rows = pt.concatenate([transition, initial[None]])
        self._factors = ModelFactors(model, variables, skip=[likelihood], outputs=[rows])

    def update(self, point: Point, counts: np.ndarray, rng: np.random.Generator) -> None:
        for variable in self.variables:
            point[variable.name] = value = np.array(point[variable.name])
            for row in np.atleast_2d(value):
                for k in range(len(row) if len(row) > 1 else 0):
                    self._move(point, counts, row, k, rng)
                    if row.min() < _LEAST:
                        raise UnsupportedModelError(
                            f"'{variable.name}' has probabilities below {_LEAST:g}, which only a "
                            "conjugate draw can hold. Raise its concentration, or pass the "
                            "nb.InitialStates and nb.StickyTransitions variables straight to the "
                            "likelihood and let nothing else read them."
                        )

    def _move(
        self, point: Point, counts: np.ndarray, row: np.ndarray, k: int, rng: np.random.Generator
    ) -> None:
        others = row * (np.arange(len(row)) != k)
        start, others = np.log(row[k] / others.sum()), others / others.sum()

        def log_density(logit: float) -> float:
            row[:] = others * expit(-logit)
            row[k] = expit(logit)
            log_prior, [rows] = self._factors(point)
            jacobian = log_expit(logit) + (len(row) - 1) * log_expit(-logit)
            return log_prior + jacobian + xlogy(counts, rows).sum()

        log_density(slice_sample(log_density, start, rng, float(rng.choice(_WIDTHS))))
