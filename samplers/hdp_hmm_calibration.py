"""Simulation-based calibration of the blocked HDP-HMM step.

    uv run python -m samplers.hdp_hmm_calibration [--bug overrides]

It writes a rank plot beside itself, and exits with status 1 if the ranks are not uniform.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.tracks.paper.kernels import hdp
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import pack_steps
from samplers.ranks import conclude
from samplers.track_study import Study, layout

# None of these depends on the components' labels.
QUANTITIES = (
    "gamma",
    "alpha",
    "kappa",
    "top weight",
    "staying",
    "log variance",
    "covariance",
    "drift",
)
STICKINESS = np.array([0.5, 1, 1, 2])


def build_model(tracks):
    with pm.Model() as model:
        weights = nb.StateWeights("weights", pm.Gamma("gamma", 2, 1), 4)
        alpha, kappa = pm.Gamma("alpha", 3, 1), pm.LogNormal("kappa", np.log(8), 0.7)
        covariance = nb.InverseWishart("covariance", 3, np.eye(2), 4)
        nb.GaussianSteps(
            "steps",
            tracks,
            initial=nb.InitialStates("initial", weights, alpha),
            transition=nb.StickyTransitions("transition", weights, alpha, kappa * STICKINESS),
            mean=nb.StepMeans("mean", covariance, 2),
            covariance=covariance,
        )
    return model


def quantities(values):
    initial, covariance = values["initial"], values["covariance"]
    return [
        *np.log([values["gamma"], values["alpha"], values["kappa"]]),
        values["weights"].max(),
        initial @ np.diag(values["transition"]),
        initial @ np.log(covariance[:, 0, 0]),
        initial @ (covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1])),
        initial @ np.tanh(values["mean"][:, 1]),
    ]


def observe(step, displacement):
    step.data = pack_steps(displacement, step.data.starts)


def study(n_tracks=12, n_steps=8):
    model = build_model(layout(n_tracks, n_steps))
    return Study(model, nb.HDPHMMStep(model=model, sweeps=3, jumps=4), observe, quantities)


def planted(bug):
    """Wrong counts: the tables that the stickiness served are credited to β."""
    right = hdp.draw_tables

    def wrong(rng, counts, weights, hyper):
        tables, overrides = right(rng, counts, weights, hyper)
        np.einsum("ii->i", tables[:-1])[:] += overrides
        return tables, overrides

    return patch.object(hdp, "draw_tables", wrong) if bug else nullcontext()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--thin", type=int, default=6)
    parser.add_argument("--bug", choices=("overrides",))
    args = parser.parse_args()
    with planted(args.bug):
        found = study().ranks(args.replicates, args.thin, np.random.default_rng(0))
    conclude(found, QUANTITIES, "hdp_hmm", args.bug)
