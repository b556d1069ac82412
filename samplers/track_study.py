"""What the correctness studies of the two track steps share."""

from dataclasses import replace

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.inference.model_graph import ModelFactors
from nobias_ppl.tracks.hdp.block import parameters
from samplers.ranks import KEPT_DRAWS, rank


def layout(n_tracks, n_steps, **options):
    """Tracks of which only the lengths and gaps matter. A frame lasts 0.5 s, so λ equals D."""
    tracks, _ = nb.simulate_tracks(
        n_tracks=n_tracks, n_steps=n_steps, frame_interval=0.5, random_seed=0, **options
    )
    return replace(tracks, exposure=0.0, localization_error=0.0)


class Study:
    """A model with proper priors, its step, and the quantities that are checked.

    ``observe(step, displacements)`` gives the step new data, and ``quantities`` takes a dict of
    the free variables' values.
    """

    def __init__(self, model, step, observe, quantities):
        self.model, self.step, self.observe, self.quantities = model, step, observe, quantities
        [self.likelihood] = model.observed_RVs
        self.names = [variable.name for variable in model.free_RVs]
        outputs = [*model.free_RVs, *parameters(self.likelihood)]
        self._values = ModelFactors(model, [], outputs=outputs, mode="FAST_COMPILE")

    def _named(self, values):
        return self.quantities(dict(zip(self.names, values, strict=False)))

    def prior(self, draws, rng):
        """The quantities under the prior, and data for each draw."""
        variables = [*self.model.free_RVs, *parameters(self.likelihood)]
        drawn = zip(*pm.draw(variables, draws, random_seed=rng, mode="FAST_COMPILE"), strict=True)
        return [(self._named(values), values) for values in drawn]

    def _simulate(self, values, rng):
        self.observe(
            self.step, self.likelihood.owner.op.rng_fn(rng, *values[len(self.names) :], None)
        )

    def _start(self, rng, tune):
        self.step.setup_chain(rng.spawn(1)[0], tune, 0)
        point = self.model.initial_point()
        for _ in range(tune):
            point, _ = self.step.step(point)
        self.step.stop_tuning()
        return point

    def run(self, draws, thin, rng):
        """The quantities along one chain, warm-up included, on the step's present data."""
        point, chain = self._start(rng, tune=30), []
        for _ in range(draws):
            for _ in range(thin):
                point, _ = self.step.step(point)
            chain.append(self._named(self._values(point)[1]))
        return np.array(chain, float)

    def ranks(self, replicates, thin, rng):
        """Simulation-based calibration: a whole run on each data set."""
        found = []
        for truth, values in self.prior(replicates, rng):
            self._simulate(values, rng)
            found.append(rank(truth, self.run(KEPT_DRAWS, thin, rng), rng))
            print(len(found), *found[-1], flush=True)
        return np.array(found)

    def geweke(self, iterations, rng):
        """Alternate the step with new data. If it is right, the quantities follow their prior."""
        self._simulate(self.prior(2, rng)[0][1], rng)
        point, chain = self._start(rng, tune=10), []
        for _ in range(iterations + 100):
            values = self._values(point)[1]
            chain.append(self._named(values))
            self._simulate(values, rng)
            point, _ = self.step.step(point)
        return np.array(chain[100:], float)
