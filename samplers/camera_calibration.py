"""Simulation-based calibration of the camera step.

    uv run python -m samplers.camera_calibration [--bug constant|tails]

It writes a rank plot beside itself, and exits with status 1 if the ranks are not uniform.
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.tracks.camera.sampler import proposal
from nobias_ppl.tracks.hdp import dirichlet_rows
from samplers.ranks import conclude
from samplers.track_study import Study, layout

QUANTITIES = (
    *("states", "mean log D", "fastest D", "D 0", "noise", "exposure", "staying", "stickiness"),
    *("Brownian", "directed", "exponent", "speed", "uneven", "bleaching", "depth"),
)
BUGS = ("constant", "tails")
REPLICATES = 160


def build_model(tracks, ends):
    """With ``ends``, the spots are uneven, and without them the molecules."""
    with pm.Model() as model:
        n_states = nb.StateCount("n_states", 0.3, 3)
        stickiness = pm.LogNormal("stickiness", np.log(6), 0.5)
        weights = nb.StateWeights("weights", 3 * n_states, 3, n_states)
        uneven, effects = 0.5 * pm.Bernoulli("uneven", 0.4), {}
        if ends:
            effects["bleaching_rate"] = pm.LogNormal("bleaching", np.log(0.15), 0.3)
            effects["focal_depth"] = pm.LogNormal("depth", np.log(12), 0.4)
            effects["clutter_share"] = 0.3
        nb.CameraTracks(
            "steps",
            tracks,
            initial=nb.InitialStates("initial", weights, 4),
            transition=nb.StickyTransitions("transition", weights, 4, stickiness),
            # Unequal priors, so that it matters which component a state has.
            D=pm.LogNormal("D", [-0.5, 0, 0.5], 1.2),
            kind=pm.Categorical("kind", [0.4, 0.2, 0.2, 0.2], shape=3),
            exponent=2 * pm.Beta("exponent", 3, 3, shape=3),
            radius=pm.LogNormal("radius", 0.5, 0.4, shape=3),
            speed=pm.LogNormal("speed", 0.5, 0.5, shape=3),
            localization_error=pm.LogNormal("noise", np.log(0.3), 0.4),
            exposure=0.5 * pm.Beta("exposure", 2, 2),
            outlier_share=0.02,
            stray_share=0.02,
            outlier_scale=6,
            **effects | {"error_spread" if ends else "spread": uneven},
        )
    return model


def quantities(values):
    used = slice(int(values["n_states"]))
    log_D = np.log(values["D"])
    found = [
        values["n_states"],
        log_D[used].mean(),
        log_D[used].max(),
        log_D[0],
        np.log(values["noise"]),
        values["exposure"],
        values["initial"] @ np.diag(values["transition"]),
        np.log(values["stickiness"]),
        np.mean(values["kind"][used] == 0),
        values["kind"][0] == 3,
        values["exponent"][0],
        np.log(values["speed"][0]),
        values["uneven"],
        *(np.log(values[name]) for name in ("bleaching", "depth") if name in values),
    ]
    return np.round(np.array(found, float), 9)  # So that one state's "staying" ties at 1.


def observe(step, displacement):
    step.target.data = [step.target.data[0].observing(displacement)]


def study(n_tracks, n_steps):
    """Tracks of fixed lengths, with gaps."""
    model = build_model(layout(n_tracks, n_steps, missing=0.1), ends=False)
    return Study(model, nb.CameraStep(model=model), observe, quantities)


class StudyWithEnds(Study):
    """The tracks' lengths are drawn too, so each data set has a model and a step of its own."""

    def __init__(self, n_tracks=40):
        self.n_tracks, tracks = n_tracks, layout(n_tracks, 3, geometric_lengths=True)
        super().__init__(build_model(tracks, ends=True), None, observe, quantities)

    def _length(self, chain, rng):
        """The links of one molecule's track, by the model's own chances to go on."""
        state, length = rng.choice(len(chain.first), p=chain.first / chain.first.sum()), 0
        while (chance := rng.random()) < (ends := chain.links[0, state].cumsum())[-1]:
            state, length = ends.searchsorted(chance), length + 1
        return length

    def _simulate(self, values, rng):
        setup, given = self.likelihood.owner.op.setup, values[len(self.names) :]
        chain, lengths = setup.packed.chain(setup.in_use(*given)), []
        while len(lengths) < self.n_tracks:
            lengths += filter(None, [self._length(chain, rng)])
        frames = np.concatenate([np.arange(n + 1) for n in lengths])
        tracks = replace(
            layout(self.n_tracks, 1),
            positions=rng.normal(size=(len(frames), 2)),
            frames=frames,
            starts=np.append(np.flatnonzero(frames == 0), len(frames)),
        )
        model = build_model(tracks, ends=True)
        self.step = nb.CameraStep(model=model, reuse="calibration")
        [likelihood] = model.observed_RVs
        observe(self.step, likelihood.owner.op.rng_fn(rng, *given, None))


def planted(bug):
    """A wrong density: in the prior of the count, or in the proposal, whose tails it overstates."""
    if bug == "constant":
        right = dirichlet_rows.log_prior

        def inflated(logs, *given):
            density, gradient = right(logs, *given)
            return density + 3 * logs.shape[1], gradient

        return patch.object(dirichlet_rows, "log_prior", inflated)
    if bug == "tails":
        return patch.object(
            proposal, "log_tilts", lambda tilt, members, u: 0.5 * (u * u).sum(axis=-1)
        )
    return nullcontext()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=REPLICATES)
    parser.add_argument("--thin", type=int, default=5)
    parser.add_argument("--bug", choices=BUGS)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with planted(args.bug):
        found = StudyWithEnds().ranks(args.replicates, args.thin, np.random.default_rng(args.seed))
    conclude(found, QUANTITIES, "camera", args.bug)
