"""How the blocked sampler reads each kind of emission, and draws the conjugate kind."""

from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, dependants, parents
from nobias_ppl.tracks.hdp.block import is_a, parameters
from nobias_ppl.tracks.paper.emission_priors import InverseWishartRV, StepMeansRV
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, draw_emissions


class ConjugateEmissions:
    """The normal-inverse-Wishart draw, corrected for any other factor that reads it."""

    def __init__(self, model: pm.Model, likelihood: Any) -> None:
        self.variables = mean, covariance = parameters(likelihood)[2:]
        for variable in self.variables:
            if model.rvs_to_transforms[variable] is not None:
                raise UnsupportedModelError(
                    f"'{variable.name}' has a transform, which its conjugate draw would ignore. "
                    "Remove it: states are sorted afterwards. State a constraint as a Potential."
                )
        hyper = [*parameters(covariance), parameters(mean)[1]]
        if covariance in parents(model, hyper):
            raise UnsupportedModelError(
                f"The strength of '{mean.name}' depends on '{covariance.name}'. "
                "State that belief as a Potential."
            )
        self._random_prior = bool(parents(model, hyper))
        self._prior = ModelFactors(
            model, [], outputs=hyper, mode=None if self._random_prior else "FAST_COMPILE"
        )
        self._fixed = None if self._random_prior else self._read_prior({})
        known = [mean, covariance, likelihood]
        self.is_exact = all(factor in known for factor in dependants(model, self.variables))
        self._others = None if self.is_exact else ModelFactors(model, self.variables, skip=known)

    @classmethod
    def find(cls, model: pm.Model, likelihood: Any) -> "ConjugateEmissions | None":
        """None if the emissions have other priors, which NUTS can sample."""
        inputs = parameters(likelihood)[2:]
        ours = [v for v in model.free_RVs if is_a(v, InverseWishartRV) or is_a(v, StepMeansRV)]
        if not ours:
            return None
        if (
            ours != inputs[::-1]
            or not is_a(inputs[0], StepMeansRV)
            or parameters(inputs[0])[0] is not inputs[1]
        ):
            raise UnsupportedModelError(
                f"'{ours[0].name}' can only be drawn as part of a conjugate pair. Pass an "
                "nb.InverseWishart and the nb.StepMeans built on it straight to nb.GaussianSteps. "
                "Or build the covariance from ordinary priors, which NUTS will sample."
            )
        return cls(model, likelihood)

    def _read_prior(self, point: Point) -> NormalInverseWishart:
        return NormalInverseWishart(*(np.array(x, float, order="C") for x in self._prior(point)[1]))

    def prior(self, point: Point) -> NormalInverseWishart:
        return self._fixed or self._read_prior(point)

    def allows(self, point: Point, proposal: Point, rng: np.random.Generator) -> bool:
        """Whether the other factors accept a move that keeps the posterior without them."""
        if self._others is None:
            return True
        current, proposed = self._others(point)[0], self._others(point | proposal)[0]
        return current == -np.inf or -rng.exponential() < proposed - current

    def update(self, point: Point, moments: np.ndarray, rng: np.random.Generator) -> None:
        """The conjugate draw is a proposal, so only the other factors are left in the ratio."""
        names, prior = [variable.name for variable in self.variables], self.prior(point)
        every = np.arange(len(moments))
        for which in [every] if self.is_exact else every[:, None]:
            proposal = {name: point[name].copy() for name in names}
            draw_emissions(rng, prior, moments, which, *proposal.values())
            if self.allows(point, proposal, rng):
                point.update(proposal)
