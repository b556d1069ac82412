"""The table of PyMC and ArviZ calls in docs/extending.md, run on each default model."""

import re
from functools import cache
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp

import nobias_ppl as nb

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
MODELS = re.findall(r"`(\w+)`", re.search(r"^\| Call \|.*", PAGE, re.M)[0])
CALLS = re.findall(r"^\| `([\w.]+)` \| yes \| yes \| yes \|$", PAGE, re.M)
SHORT = {"draws": 40, "tune": 20, "chains": 2, "cores": 1, "random_seed": 1}
QUICK = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


TRACKS = nb.simulate_tracks((0.02, 1), n_tracks=60, random_seed=1)[0]
SETTINGS = dict(az.rcParams)


@cache
def fitted(name):
    """The model, its result, its observed variable, and a continuous scalar that it infers."""
    if "unmixing" in name:
        model = getattr(nb, name)(nb.project(nb.simulate_mixtures(100, 12, 2, random_seed=1)[0]))
    else:
        model = getattr(nb, name)(TRACKS, max_states=3)
    scalar = next(v for v in model.free_RVs if not v.ndim and v.dtype.startswith("float"))
    return model, nb.sample(model=model, progressbar=False, **SHORT), model.observed_RVs[0], scalar


def moves(idata, scalar):
    return len(np.unique(idata["posterior"][scalar.name])) > 10


@cache
def changed(name):
    """One fit serves both calls: it has other data, and a scalar that is fixed."""
    model, idata, observed, scalar = fitted(name)
    data = 1.01 * idata["observed_data"][observed.name].data
    other = pm.observe(model, {observed: data})
    other = pm.do(other, {scalar.name: float(idata["posterior"][scalar.name].mean())})
    return nb.sample(model=other, progressbar=False, **SHORT | {"chains": 1}), data


def do(name):
    return fitted(name)[3].name not in changed(name)[0]["posterior"]


def observe(name):
    other, data = changed(name)
    moved = max(len(np.unique(x)) for x in other["posterior"].data_vars.values()) > 10
    return np.allclose(other["observed_data"][fitted(name)[2].name], data) and moved


def thinned(idata):
    return idata.isel(draw=slice(5), missing_dims="ignore")


def predicts(group, idata, observed):
    draws = group[observed.name]
    return draws.shape[2:] == idata["observed_data"][observed.name].shape and draws.std() > 0


def log_likelihood(model, idata, observed, scalar):
    few = thinned(idata)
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
    drawn = (
        az.plot_trace(idata, var_names=[scalar.name] if "n_factors" in idata["posterior"] else None)
        .viz["plot"]
        .data_vars
    )
    plt.close("all")
    return scalar.name in drawn


CHECKS = {
    "nb.sample": lambda model, idata, observed, scalar: moves(idata, scalar),
    "pm.sample": lambda model, idata, observed, scalar: moves(
        pm.sample(
            model=model, quiet=True, compute_convergence_checks=False, **SHORT | {"chains": 1}
        ),
        scalar,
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
        pm.sample_posterior_predictive(thinned(idata), model, **QUICK)["posterior_predictive"],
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
    check = CHECKS[call]
    assert check(name) if check in (do, observe) else check(*fitted(name))
    assert dict(az.rcParams) == SETTINGS


def test_the_bare_summary_of_the_camera_model_leaves_out_the_idle_slots():
    idata = fitted("camera_model")[1]
    table = az.summary(idata, round_to="none")
    assert len(table) <= 30 and np.isfinite(table["r_hat"]).all()
    np.testing.assert_allclose(table.loc[["D[0]", "D[1]"], "mean"], [0.02, 1], rtol=0.4)
    assert "localization_error" in table.index and "run_steps[0]" not in table.index
    assert idata["model_draws"]["transition"].shape[2:] == (3, 3)
    assert np.median(idata["posterior"]["n_components"]) == 2


@pytest.mark.parametrize("name", MODELS[:2])
def test_the_fitted_tracks_score_what_their_stored_likelihoods_give(name):
    idata = fitted(name)[1]
    terms = idata["log_likelihood"]["steps"].data.reshape(-1, TRACKS.n_tracks)
    expected = logsumexp(terms, axis=0, b=1 / len(terms))
    np.testing.assert_allclose(nb.score_tracks(idata, TRACKS), expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["camera", "paper"])
def test_a_stored_fit_of_tracks_predicts_from_its_posterior(kind, tmp_path):
    options = SHORT | {"chains": 1, "progressbar": False, "classify": False, "report": False}
    nb.fit_to_folder(TRACKS, tmp_path, model=kind, max_states=3, **options)
    idata, model = nb.load_result(tmp_path)[0], fitted(f"{kind}_model")[0]
    assert idata["posterior"]["D"].dims == ("chain", "draw", "state")
    drawn = pm.sample_posterior_predictive(idata, model, random_seed=1, **QUICK)
    predicted, observed = (
        np.log(np.linalg.norm(group["steps"], axis=-1)).mean(axis=-1)
        for group in (drawn["posterior_predictive"], idata["observed_data"])
    )
    # Under the prior, this mean has a standard deviation of about 1.
    assert predicted.std() < 0.25 and abs(predicted.mean() - observed) < 3 * predicted.std()
