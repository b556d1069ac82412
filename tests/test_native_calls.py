"""The table of PyMC and ArviZ calls in docs/extending.md, run on each default model."""

import re
from functools import cache
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import nobias_ppl as nb

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
MODELS = re.findall(r"`(\w+)`", re.search(r"^\| Call \|.*", PAGE, re.M)[0])
CALLS = re.findall(r"^\| `([\w.]+)` \| yes \| yes \| yes \|$", PAGE, re.M)
SHORT = {"draws": 40, "tune": 20, "chains": 2, "cores": 1, "random_seed": 1}
QUICK = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


@cache
def fitted(name):
    """The model, its result, its observed variable, and a continuous scalar that it infers."""
    if "unmixing" in name:
        model = getattr(nb, name)(nb.project(nb.simulate_mixtures(100, 12, 2, random_seed=1)[0]))
    else:
        tracks = nb.simulate_tracks((0.02, 1), n_tracks=60, random_seed=1)[0]
        model = getattr(nb, name)(tracks, max_states=3)
    scalar = next(v for v in model.free_RVs if not v.ndim and v.dtype.startswith("float"))
    return model, nb.sample(model=model, progressbar=False, **SHORT), model.observed_RVs[0], scalar


def moves(idata, scalar):
    return len(np.unique(idata["posterior"][scalar.name])) > 10


def do(model, idata, observed, scalar):
    fixed = pm.do(model, {scalar: float(idata["posterior"][scalar.name].mean())})
    return scalar.name not in nb.sample(model=fixed, progressbar=False, **SHORT)["posterior"]


def observe(model, idata, observed, scalar):
    data = 1.01 * idata["observed_data"][observed.name].data
    other = nb.sample(model=pm.observe(model, {observed: data}), progressbar=False, **SHORT)
    return np.allclose(other["observed_data"][observed.name], data) and moves(other, scalar)


def predicts(group, idata, observed):
    draws = group[observed.name]
    return draws.shape[2:] == idata["observed_data"][observed.name].shape and draws.std() > 0


def log_likelihood(model, idata, observed, scalar):
    few = idata.isel(draw=slice(5), missing_dims="ignore")
    pm.compute_log_likelihood(few, model=model, **QUICK)
    stored = idata["log_likelihood"][observed.name][:, :5]
    apart = few["log_likelihood"][observed.name].data - stored.data
    if "n_factors" in few["posterior"]:
        # The stored terms add the genes outside the subspace, which only the count changes.
        count = few["posterior"]["n_factors"].data
        apart = apart[count == count[0, 0]] - apart[0, 0]
    return len(apart) > 1 and np.allclose(apart, 0, atol=2e-3)


def psense(model, idata, observed, scalar):
    idata, names = idata.copy(), [scalar.name]
    pm.stats.compute_log_prior(idata, model=model, var_names=names, **QUICK)
    return np.isfinite(az.psense(idata, var_names=names)[scalar.name]).all()


def plot_trace(model, idata, observed, scalar):
    drawn = az.plot_trace(idata).viz["plot"].data_vars
    plt.close("all")
    return scalar.name in drawn


CHECKS = {
    "nb.sample": lambda model, idata, observed, scalar: moves(idata, scalar),
    "pm.sample": lambda model, idata, observed, scalar: moves(
        pm.sample(model=model, quiet=True, compute_convergence_checks=False, **SHORT), scalar
    ),
    "pm.do": do,
    "pm.observe": observe,
    "pm.sample_prior_predictive": lambda model, idata, observed, scalar: predicts(
        pm.sample_prior_predictive(3, model, compile_kwargs=QUICK["compile_kwargs"])[
            "prior_predictive"
        ],
        idata,
        observed,
    ),
    "pm.sample_posterior_predictive": lambda model, idata, observed, scalar: predicts(
        pm.sample_posterior_predictive(idata, model, **QUICK)["posterior_predictive"],
        idata,
        observed,
    ),
    "pm.compute_log_likelihood": log_likelihood,
    "az.loo": lambda model, idata, observed, scalar: np.isfinite(az.loo(idata).elpd),
    "az.psense": psense,
    "az.summary": lambda model, idata, observed, scalar: np.isfinite(
        az.summary(idata, round_to="none")[["mean", "sd"]].to_numpy(float)
    ).all(),
    "az.plot_trace": plot_trace,
}


def test_the_table_lists_what_is_checked():
    assert list(CHECKS) == CALLS and len(MODELS) == 3


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", MODELS)
def test_call(name, call):
    plt.switch_backend("agg")
    assert CHECKS[call](*fitted(name))
