"""Simulation-based calibration of the camera step.

    uv run python -m samplers.camera_calibration [--bug constant|jacobian|kind]

It writes a rank plot beside itself, and exits with status 1 if the ranks are not uniform.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.tracks.camera.sampler import jumps
from nobias_ppl.tracks.hdp import dirichlet_rows
from samplers.ranks import conclude
from samplers.track_study import Study, layout

QUANTITIES = (
    *("states", "mean log D", "fastest D", "D 0", "noise", "exposure", "staying", "stickiness"),
    *("Brownian", "directed", "exponent", "speed", "uneven"),
)
BUGS = ("constant", "jacobian", "kind")


def build_model(tracks):
    with pm.Model() as model:
        n_states = nb.StateCount("n_states", 0.3, 3)
        stickiness = pm.LogNormal("stickiness", np.log(6), 0.5)
        weights = nb.StateWeights("weights", 3 * n_states, 3, n_states)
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
            spread=0.5 * pm.Bernoulli("uneven", 0.3),
            localization_error=pm.LogNormal("noise", np.log(0.3), 0.4),
            exposure=0.5 * pm.Beta("exposure", 2, 2),
            outlier_share=0.02,
            stray_share=0.02,
            outlier_scale=6,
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
    ]
    return np.round(np.array(found, float), 9)  # So that one state's "staying" ties at 1.


def observe(step, displacement):
    step.target.data = [step.target.data[0].observing(displacement)]


def study(n_tracks=25, n_steps=8):
    model = build_model(layout(n_tracks, n_steps, missing=0.1))
    return Study(model, nb.CameraStep(model=model), observe, quantities)


def planted(bug):
    """A wrong ratio: in the prior of the count, a split's Jacobian, or a change of kind."""
    if bug == "constant":
        right = dirichlet_rows.log_prior

        def inflated(logs, *given):
            density, gradient = right(logs, *given)
            return density + 12 * logs.shape[1], gradient

        return patch.object(dirichlet_rows, "log_prior", inflated)
    if bug == "jacobian":
        right = jumps._log_split_ratio

        def lost(target, *given):
            return right(target, *given) - target.columns.shape[1] * np.log(jumps.SEPARATION)

        return patch.object(jumps, "_log_split_ratio", lost)
    if bug == "kind":  # It proposes only later kinds, and does not allow for that.
        right = jumps.chosen

        def onward(state, entry, option):
            return right(state, entry, max(option, state.choices[entry]))

        return patch.object(jumps, "chosen", onward)
    return nullcontext()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=48)
    parser.add_argument("--thin", type=int, default=4)
    parser.add_argument("--bug", choices=BUGS)
    args = parser.parse_args()
    with planted(args.bug):
        found = study().ranks(args.replicates, args.thin, np.random.default_rng(0))
    conclude(found, QUANTITIES, "camera", args.bug)
