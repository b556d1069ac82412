"""Whole fits: the answer, what ArviZ and PyMC make of it, and what must not change it."""

import json
from dataclasses import replace
from functools import cache

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import nobias_ppl as nb
from nobias_ppl.tracks.states.summary import summary_dict
from tests.tracks.small import Z_LIMIT, chain_error, random_walks

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}
SHORT = {"chains": 2, "draws": 100, **QUIET}
MODELS = ["camera", "paper"]


def simulate(**options):
    options = {"D": (0.05, 1.0), "n_tracks": 200, "random_seed": 3, **options}
    tracks, truth = nb.simulate_tracks(**options)
    return replace(tracks, exposure=None), truth


@cache
def fitted(model):
    return nb.fit_tracks(simulate()[0], model=model, **SHORT)


def assert_near(draws, truth):
    """Within Z_LIMIT posterior standard deviations."""
    gaps = (draws.mean(("chain", "draw")) - truth) / draws.std(("chain", "draw"))
    assert abs(gaps).max() < Z_LIMIT


@pytest.mark.parametrize("model", MODELS)
def test_arviz_takes_the_result_as_it_is(model, tmp_path):
    matplotlib.use("agg")
    fitted(model).to_netcdf(tmp_path / "fit.nc")
    idata = az.from_netcdf(tmp_path / "fit.nc")
    assert idata["posterior"]["D"].dims == ("chain", "draw", "state")
    assert np.isfinite(
        az.summary(idata, round_to="none")[["ess_bulk", "r_hat"]].to_numpy(float)
    ).all()
    for plot in (az.plot_trace, az.plot_rank, az.plot_autocorr):
        assert "D" in plot(idata).viz["plot"].data_vars
    matplotlib.pyplot.close("all")
    pd.testing.assert_frame_equal(nb.summarize(idata), nb.summarize(fitted(model)))
    assert len(nb.summarize(idata)) == 2
    assert 0 < az.loo(idata).p < 30


@pytest.mark.parametrize("model", MODELS)
def test_one_seed_gives_the_same_draws_on_any_cores(model):
    for options in ({"cores": 2}, {"cores": 2, "mp_ctx": "spawn"}):
        idata = nb.fit_tracks(simulate()[0], model=model, **SHORT | options)
        assert idata["states"].equals(fitted(model)["states"])


@pytest.mark.parametrize("model", MODELS)
def test_the_unit_of_length_does_not_matter(model):
    tracks = simulate()[0]
    nanometres = nb.fit_tracks(
        replace(tracks, positions=1000 * tracks.positions), model=model, **SHORT
    )
    for state in range(2):
        first, second = (x["states"]["D"][..., state].data for x in (fitted(model), nanometres))
        error = np.hypot(chain_error(first), chain_error(second / 1e6))
        assert abs(first.mean() - second.mean() / 1e6) < Z_LIMIT * error


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_pymc_takes_the_default_model(model):
    tracks = simulate(n_tracks=60)[0]
    build = {
        "camera": nb.camera_model,
        "paper": nb.paper_model,
    }[model]
    quick = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    with build(tracks):
        assert "steps" in pm.model_to_graphviz().source
        assert pm.sample_prior_predictive(3, **quick)["prior_predictive"]["steps"].shape == (
            1,
            3,
            600,
            2,
        )
        raw = pm.sample(5, tune=5, chains=1, quiet=True, compute_convergence_checks=False)
        np.testing.assert_allclose(raw["posterior"]["transition"].sum("next_slot"), 1)
        assert nb.summarize(raw)["D"].max() == pytest.approx(1, rel=0.5)
        idata = nb.sample(**SHORT)
        stored = idata["log_likelihood"]["steps"].data
        pm.compute_log_likelihood(idata, progressbar=False, **quick)
        predicted = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False, **quick)
    assert idata["log_likelihood"]["steps"].shape == (2, 100, 60)
    np.testing.assert_allclose(idata["log_likelihood"]["steps"], stored, atol=2e-3)
    assert 0 < az.loo(idata).p < 30
    squares = (predicted["posterior_predictive"]["steps"].data ** 2).mean(axis=(2, 3))
    assert (
        abs(squares.mean() - (idata["observed_data"]["steps"] ** 2).mean())
        < Z_LIMIT * squares.std()
    )
    # The model's own components come in order of their MSD, which for Brownian ones is that of D.
    own = (
        idata["posterior"]["D"].data[~idata["posterior"]["kind"].data[..., :2].any(axis=-1)]
        if model == "camera"
        else np.einsum("cdkaa->cdk", idata["posterior"]["covariance"].data)
    )
    assert own.size and (own[..., 0] <= own[..., 1]).all()


@pytest.mark.parametrize(
    "dims", [pytest.param(1, marks=pytest.mark.slow), 2, pytest.param(3, marks=pytest.mark.slow)]
)
def test_camera_recovers_D_through_gaps_and_wrong_links(dims):
    D = np.outer([0.05, 1], [1, 0.5, 2] if dims == 3 else np.ones(dims))
    tracks, truth = simulate(
        D=D, dims=dims, n_tracks=400, missing=0.1, wrong_links=0.02, link_radius=3, exposure=0.02
    )
    states = nb.fit_tracks(tracks, anisotropic=dims == 3, **SHORT)["states"]
    assert states.sizes["state"] == 2
    assert_near(states["D_z" if dims == 3 else "D"], D[:, -1])
    assert_near(states["outlier_share"], 0.02)
    assert_near(states["transition_matrix"], truth.transition_matrix)


@pytest.mark.parametrize("model", MODELS)
def test_rounding_to_a_grid_makes_no_state(model):
    tracks = simulate(D=(0.01, 1), n_tracks=500)[0]
    rounded = replace(tracks, positions=(tracks.positions / 0.1).round() * 0.1)
    summary = summary_dict(nb.fit_tracks(rounded, model=model, **SHORT))
    assert summary["n_states"] == 2
    assert any("grid of 0.1" in note for note in summary["notes"])


def test_an_immobile_state_is_an_upper_bound():
    slow, fast = summary_dict(nb.fit_tracks(simulate(D=(0, 1))[0], **SHORT))["states"]
    assert (slow["D_is_upper_bound"], slow["D"]["lower"], fast["D_is_upper_bound"]) == (
        True,
        0,
        False,
    )


def test_both_ways_to_fit_share_every_group_but_the_posterior():
    with nb.camera_model(simulate()[0]):
        sampled = nb.sample(**SHORT)
    assert set(sampled.children) == set(fitted("camera").children)
    for group in ("states", "steps", "checks", "log_likelihood", "hyperparameters"):
        assert sampled[group].equals(fitted("camera")[group]), group
    assert np.isfinite(az.summary(sampled, round_to="none")["mean"].to_numpy(float)).all()


def test_a_fixed_error_and_other_observations_reach_the_answer():
    tracks = simulate(n_tracks=60)[0]
    model = pm.do(nb.camera_model(tracks, motion="brownian"), {"localization_error": 0.04})
    with pm.observe(model, {"steps": 2 * nb.CameraTracks.links_of(tracks).displacement}):
        states = nb.sample(**SHORT)["states"]
    assert_near(states["D"][..., -1], 4)
    np.testing.assert_allclose(states["localization_error"], 0.04)


def test_kinds_of_motion_are_found_and_a_brownian_fit_of_them_fails_its_check():
    kinds = {"radius": [0.12, None], "speed": [None, 2.5], "rates": [[0, 1.5], [1.5, 0]]}
    options = {"n_steps": 30, "frame_interval": 0.02, "random_seed": 1}
    tracks = nb.simulate_tracks([0.25, 0.03], **kinds, n_tracks=200, **options)[0]
    idata = nb.fit_tracks(tracks, **SHORT)
    states, summary = idata["states"], summary_dict(idata)
    assert [state["motion"] for state in summary["states"]] == ["confined", "directed"]
    assert_near(states["D"], np.array([0.25, 0.03]))
    assert_near(states["radius"][..., 0], 0.12)
    assert_near(states["speed"][..., 1], 2.5)
    assert summary["fit_check"]["passed"] and summary["states"][0]["speed"] is None
    brownian = summary_dict(nb.fit_tracks(tracks, motion="brownian", max_states=3, **SHORT))
    assert "fit check failed" in brownian["warnings"][0]


def test_a_slab_stray_spots_and_uneven_molecules_make_no_state_and_no_switching():
    effects = {"spread": 0.5, "stray_spots": 0.02, "focal_depth": 0.7, "geometric_lengths": True}
    options = {"frame_interval": 0.0075, "exposure": 0.001, "population": [0.4, 0.6]}
    tracks = nb.simulate_tracks(
        [0.02, 4], rates=np.zeros((2, 2)), n_tracks=5000, random_seed=1, **effects, **options
    )[0]
    idata = nb.fit_tracks(tracks, **SHORT)
    summary = summary_dict(idata)
    assert [state["dwell_time_is_lower_bound"] for state in summary["states"]] == [True, True]
    assert_near(idata["states"]["stray_share"], 0.02)
    assert_near(idata["states"]["spread"], 0.5)
    assert summary["focal_depth"]["mean"] == pytest.approx(0.7, rel=0.2)
    assert "occupancy_corrected" not in summary["states"][0]


def test_occupancy_is_as_uncertain_as_the_share_of_molecules():
    options = {"rates": np.zeros((2, 2)), "population": [0.5, 0.5], "n_tracks": 100, "n_steps": 40}
    occupancy = nb.approximate_fit(simulate(**options)[0])["states"]["occupancy"]
    assert float(occupancy[..., 0].std()) == pytest.approx((0.25 / 100) ** 0.5, rel=0.2)


def test_z_has_its_own_noise():
    tracks = simulate(dims=3, localization_error=[0.02, 0.02, 0.06], exposure=0)[0]
    states = nb.approximate_fit(replace(tracks, exposure=0.0), motion="brownian")["states"]
    assert_near(states["localization_error"], 0.02)
    assert_near(states["localization_error_z"], 0.06)


def test_one_state_with_an_unstated_exposure_converges_at_the_first_checks():
    design = {"n_tracks": 300, "n_steps": 150, "localization_error": 0.05}
    idata = nb.fit_tracks(simulate(D=[0.3], **design)[0], max_draws=1000, **QUIET)
    assert idata.attrs["converged"]
    assert_near(idata["states"]["D"], 0.3)


def test_the_papers_own_concentrations():
    tracks = simulate(exposure=0, localization_error=0)[0]
    idata = nb.fit_tracks(tracks, model="paper", gamma=0.1, alpha=1, kappa=5, **SHORT)
    assert set(json.loads(idata.attrs["updates"])).isdisjoint({"gamma", "alpha", "extra_kappa"})
    assert_near(idata["states"]["D"], np.array([0.05, 1.0]))


def test_a_short_run_and_a_full_model_are_announced():
    summary = summary_dict(
        nb.fit_tracks(simulate()[0], model="paper", max_states=2, **SHORT | {"draws": 10})
    )
    assert summary["converged"] is False
    assert "did not converge" in summary["warnings"][0]
    assert "fill --max-states (2)" in summary["warnings"][1]


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (3, {}, "3 steps, and a fit needs at least 10"),
        (30, {"max_states": 1000}, "from 1 to 30"),
        (30, {"kappa": 5}, "--model paper"),
        (30, {"chains": 0}, "at least 1"),
    ],
)
def test_refusals(steps, options, message):
    with pytest.raises(nb.InputError, match=message):
        nb.fit_tracks(random_walks([steps]), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("s6_blur_sparse", "camera"), ("s6_clean", "paper")])
def test_an_independent_simulation(shared, name, model):
    path = shared / "data" / "tracks" / "simulated" / name
    truth = json.loads(path.with_suffix(".json").read_text())
    tracks = nb.read_tracks(
        path.with_suffix(".csv.gz"), unit="um", frame_interval=truth["frame_interval"]
    )
    idata = nb.fit_tracks(tracks, model=model, **QUIET)
    table = nb.summarize(idata)
    assert idata.attrs["converged"]
    np.testing.assert_allclose(table["D"], truth["D"], rtol=0.1)
    np.testing.assert_allclose(table["occupancy"], truth["occupancy"], atol=0.02)
    labels = (
        nb.step_table(idata)
        .astype({"track": int})
        .merge(pd.read_csv(path.with_suffix(".csv.gz")), on=["track", "frame"])
    )
    assert len(labels) == 20_000
    assert (labels["state_x"] == labels["state_y"]).mean() >= 0.875
