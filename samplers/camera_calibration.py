"""Simulation-based calibration of the camera step.

    uv run python -m samplers.camera_calibration [--bug constant|jacobian]

It writes a rank plot beside itself, and exits with status 1 if the ranks are not uniform.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera
from nobias_ppl.tracks.camera.sampler import jumps, mode_proposals
from samplers.ranks import conclude
from samplers.track_study import Study, layout

QUANTITIES = (
    "states",
    "mean log D",
    "fastest D",
    "D 0",
    "noise",
    "exposure",
    "staying",
    "stickiness",
    "correlated",
)


def build_model(tracks):
    with pm.Model() as model:
        n_states = nb.StateCount("n_states", 0.3, 3)
        stickiness = pm.LogNormal("stickiness", np.log(6), 0.5)
        weights = nb.StateWeights("weights", 3 * n_states, 3, n_states)
        correlated = pm.Bernoulli("correlated", 0.3)
        nb.CameraTracks(
            "steps",
            tracks,
            initial=nb.InitialStates("initial", weights, 4),
            transition=nb.StickyTransitions("transition", weights, 4, stickiness),
            # Unequal priors, so that it matters which component a state has.
            D=pm.LogNormal("D", [-0.5, 0, 0.5], 1.2),
            localization_error=pm.LogNormal("noise", np.log(0.3), 0.4),
            exposure=0.5 * pm.Beta("exposure", 2, 2),
            switch_time=0.7,
            correlation=0.8 * correlated,
            outlier_share=0.02,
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
        values["correlated"],
    ]
    return np.round(np.array(found, float), 9)  # So that one state's "staying" ties at 1.


def observe(step, displacement):
    [links] = step.links
    step.space.data = [PackedCamera(displacement, links.starts, links.span, links.noise, 0.0)]


def study(n_tracks=25, n_steps=8):
    model = build_model(layout(n_tracks, n_steps, missing=0.1))
    return Study(model, nb.CameraStep(model=model), observe, quantities)


def planted(bug):
    """A wrong acceptance ratio: a jump's (2π)^(d/2) counted twice, or a split's Jacobian lost."""
    if bug == "constant":
        right = mode_proposals._log_proposal

        def wrong(atlas, state):
            return right(atlas, state) - len(state.x) / 2 * np.log(2 * np.pi)

        return patch.object(mode_proposals, "_log_proposal", wrong)
    if bug == "jacobian":
        right = jumps._log_split_ratio
        return patch.object(
            jumps, "_log_split_ratio", lambda *given: right(*given) - np.log(jumps.SEPARATION)
        )
    return nullcontext()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--thin", type=int, default=4)
    parser.add_argument("--bug", choices=("constant", "jacobian"))
    args = parser.parse_args()
    with planted(args.bug):
        found = study().ranks(args.replicates, args.thin, np.random.default_rng(0))
    conclude(found, QUANTITIES, "camera", args.bug)
