"""Unmixing from matrix to answer."""

import json
from pathlib import Path

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.optimize import linear_sum_assignment

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.inference import checkpoint, sampling
from nobias_ppl.unmixing.fit_folder import unmix_to_folder
from nobias_ppl.unmixing.report.answer import unmixing_answer

QUICK = {"scale": "linear", "chains": 2, "cores": 1, "tune": 20, "progressbar": False}
pytestmark = pytest.mark.usefixtures("short_pilots")


def match(idata, truth):
    """The order of the factors that fits the truth, and the scores' RMSE in that order."""
    scores = nb.score_tables(idata)["mean"].to_numpy()
    order = linear_sum_assignment(((truth[:, :, None] - scores[:, None]) ** 2).sum(axis=0))[1]
    return order, np.sqrt(((scores[:, order] - truth) ** 2).mean())


@pytest.fixture(scope="module")
def scenario():
    return nb.simulate_mixtures(random_seed=0)


@pytest.fixture(scope="module")
def fits(scenario):
    options = {"draws": 150, "random_seed": 0, **QUICK}
    return {model: nb.unmix(scenario[0], model=model, **options) for model in ("paper", "robust")}


@pytest.mark.parametrize("model", ["paper", "robust"])
def test_the_supplements_scenario(scenario, fits, model):
    (frame, truth), idata = scenario, fits[model]
    summary = nb.unmixing_summary(idata)
    assert summary["chains_started_at"] == [2 if model == "paper" else 1, 10]
    assert summary["n_factors_posterior"] == {"3": 1.0}
    assert abs(summary["psrf1"] - 1) < 0.05 and abs(summary["psrf2"] - 1) < 0.05
    order, error = match(idata, truth.scores)
    assert error < 0.04
    signatures = nb.signature_table(idata).to_numpy()
    assert signatures.min() >= 0
    assert np.linalg.norm(signatures[:, order] - truth.signatures) < 0.06 * np.linalg.norm(
        signatures
    )
    assert float(idata.posterior["noise_sd"].mean()) ** 2 == pytest.approx(
        truth.noise_variance, 0.02
    )

    last = idata["factors"].isel(chain=0, draw=-1)
    levels = last["gene_mean"].values[:, None] + last["loadings"].values @ last["vertices"].values.T
    residual = frame.to_numpy() - levels @ last["scores"].values.T * last["sample_scale"].values
    stored = float(idata.posterior["reconstruction_error"][0, -1])
    # The robust model's scores also hold the yields, which are all but 1 here.
    assert stored == pytest.approx((residual**2).mean(), 1e-5 if model == "paper" else 0.01)


@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_the_result_as_it_is(fits):
    matplotlib.use("agg")
    idata = fits["robust"]
    assert np.isfinite(az.summary(idata, round_to="none")[["r_hat", "ess_bulk"]].to_numpy()).all()
    for plot in (az.plot_trace, az.plot_rank, az.plot_autocorr):
        assert plot(idata).viz["figure"].item().axes
    # The robust model nearly reduces to the paper's here, so their predictions must be close.
    elpd = az.compare(fits, round_to="none")["elpd"]
    assert abs(elpd["paper"] - elpd["robust"]) < 0.01 * 512 * 128


@pytest.mark.parametrize("model", ["paper", "robust"])
def test_the_units_of_the_matrix_do_not_matter(model):
    frame, _ = nb.simulate_mixtures(200, 20, random_seed=0)
    small, large = (
        nb.project(nb.as_expression(frame * unit, "linear"), model=model, max_factors=3)
        for unit in (1e-6, 1e6)
    )
    for field in ("observed", "occam", "evidence", "sample_noise", "axis_noise", "log_offset"):
        np.testing.assert_allclose(getattr(small, field), getattr(large, field), 1e-6, 1e-6)
    for ours, theirs in zip(small.candidates[3].prior, large.candidates[3].prior, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-6)
    np.testing.assert_allclose(1e12 * small.gene_map.loadings, large.gene_map.loadings, 1e-6)


def test_counts_with_pure_samples_and_a_failed_library():
    frame, truth = nb.simulate_mixtures(
        1000, 24, signatures="tissue", n_pure=2, depth=2e6, random_seed=0
    )
    frame["sample_23"] = np.random.default_rng(0).binomial(frame["sample_23"], 1e-4)
    idata = nb.unmix(frame, draws=60, random_seed=0, **{**QUICK, "scale": None})
    summary, scores = nb.unmixing_summary(idata), nb.score_tables(idata)
    assert summary["n_factors"] == 3 and match(idata, truth.scores)[1] < 0.03
    assert set(summary["pure_samples"]) == set(frame.columns[:6])
    assert any("sample_23" in warning and "reads" in warning for warning in summary["warnings"])
    widths = (scores["upper"] - scores["lower"]).mean(axis=1)
    assert widths["sample_23"] > 5 * widths.median()


def test_replicates_are_one_factor(tmp_path):
    rng = np.random.default_rng(0)
    matrix = rng.lognormal(4, 1, (400, 1)) * rng.lognormal(0, 0.2, (400, 18))
    summary = unmix_to_folder(matrix, tmp_path, draws=50, random_seed=0, **QUICK)
    assert summary["n_factors"] == 1 and summary["n_factors_posterior"]["1"] > 0.9
    assert any("no more than noise" in warning for warning in summary["warnings"])
    assert not az.summary(nb.load_result(tmp_path)[0]).isna().any(axis=None)


def test_a_time_course_of_three_types_is_not_taken_for_a_bend():
    path = Path(__file__).parents[1] / "cases" / "time_course_of_three_types" / "matrix.csv.gz"
    summary = nb.unmixing_summary(nb.unmix(path, max_factors=5, draws=60, random_seed=0, **QUICK))
    assert summary["n_factors_posterior"]["3"] > 0.2 and "1" not in summary["n_factors_posterior"]


def test_a_cohort_with_no_gap_gets_its_strong_factors_and_is_told_of_the_choice():
    rng = np.random.default_rng(0)
    signatures = rng.lognormal(4, 1, (2000, 1)) * rng.lognormal(0, 0.35, (2000, 3))
    signatures[:60] *= 8 * np.tile(np.eye(3), (20, 1)) + 0.05
    shares = rng.dirichlet([1, 1, 1], 50)
    patterns = (
        rng.normal(size=(2000, 12)) * 0.06 * 0.88 ** np.arange(12) @ rng.normal(size=(12, 50))
    )
    matrix = signatures @ shares.T * np.exp(patterns + rng.normal(0, 0.1, patterns.shape))
    idata = nb.unmix(matrix, draws=30, random_seed=0, **QUICK)
    summary = nb.unmixing_summary(idata)
    assert summary["n_factors"] == 3 and summary["n_factors_is_a_choice"]
    assert match(idata, shares)[1] < 0.06 and "is a choice" in unmixing_answer(summary)


def test_a_rare_factor_is_found_and_is_noted_if_it_is_left_out():
    rng = np.random.default_rng(0)
    signatures = nb.simulate_mixtures(1000, 4, 4, signatures="tissue", random_seed=0)[1].signatures
    counts = rng.poisson(30 * signatures @ rng.dirichlet([3, 3, 3, 0.05], 40).T)
    subspace = nb.project(counts)
    assert subspace.evidence[1:].argmax() + 1 == 4
    idata = nb.unmix(counts, factors=3, draws=10, random_seed=0, **{**QUICK, "scale": None})
    assert any("not counted as a factor" in note for note in nb.unmixing_summary(idata)["notes"])


def test_factors_without_exclusive_markers_are_placed_by_the_samples():
    rng = np.random.default_rng(0)
    signatures = 100 + 400 * (rng.integers(12, size=(1000, 1)) == np.arange(4))
    scores = rng.dirichlet(np.ones(4), 100)
    matrix = rng.normal(signatures @ scores.T, 15)
    assert match(nb.unmix(matrix, factors=4, draws=30, random_seed=0, **QUICK), scores)[1] < 0.04


@pytest.mark.parametrize("model", ["paper", "robust"])
def test_nearly_noiseless_sparse_mixtures(model, monkeypatch):
    # With so little noise, it takes pilots of the usual length for jumps to be accepted.
    monkeypatch.setitem(nb.ReversibleJump.__init__.__kwdefaults__, "pilot_sweeps", 800)
    frame, truth = nb.simulate_mixtures(500, 30, 4, signatures="sparse", snr_db=70, random_seed=0)
    idata = nb.unmix(frame, model=model, max_factors=5, draws=20, random_seed=0, **QUICK)
    assert nb.unmixing_summary(idata)["n_factors_posterior"] == {"4": 1.0}
    assert match(idata, truth.scores)[1] < 0.04


def test_warnings_for_the_cap_and_for_unplaced_vertices():
    frame, _ = nb.simulate_mixtures(500, 20, 5, concentration=5, snr_db=30, random_seed=0)
    idata = nb.unmix(frame, max_factors=3, draws=30, random_seed=0, **QUICK)
    warnings = " ".join(nb.unmixing_summary(idata)["warnings"])
    assert "cap of 3" in warnings and "cannot place" in warnings and "not converge" in warnings


@pytest.mark.filterwarnings("ignore")
def test_predictive_draws_and_the_graph():
    frame, _ = nb.simulate_mixtures(200, 12, random_seed=0)
    subspace = nb.project(nb.as_expression(frame, "linear"), model="paper", max_factors=4)
    python = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}
    with nb.paper_unmixing_model(subspace):
        assert "scores -> expression" in pm.model_to_graphviz().source
        prior = pm.sample_prior_predictive(30, **python).prior
        idata = nb.sample(60, tune=10, chains=1, random_seed=0, progressbar=False)
        predicted = pm.sample_posterior_predictive(idata, progressbar=False, **python)
    assert ((prior["scores"][0, :, 0] > 0).sum(axis=-1) == prior["n_factors"][0]).all()
    draws = predicted.posterior_predictive["expression"].to_numpy()[0]
    distance = (draws.mean(axis=0) - subspace.observed) / draws.std(axis=0)
    assert abs(distance).max() < 4
    # The third axis is no factor, but it is where the noise was largest.
    assert draws[..., 2].std() == pytest.approx(subspace.spread[2], rel=0.1)
    assert draws[..., 0].std(axis=0).max() < 0.2 * subspace.spread[0]


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    frame, _ = nb.simulate_mixtures(100, 12, random_seed=0)
    options = {"max_factors": 3, "draws": 20, "random_seed": 3, **QUICK}
    whole = nb.unmix(frame, **{**options, "cores": 2})

    def save_then_stop(*arguments, save=checkpoint.save):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sampling, "CHECKPOINT_SECONDS", 0.5)
        patch.setattr(checkpoint, "save", save_then_stop)
        nb.unmix(frame, checkpoint=tmp_path / "run", **options)
    resumed = nb.unmix(frame, checkpoint=tmp_path / "run", **options)
    assert resumed["factors"].equals(whole["factors"])


def test_the_command_writes_every_file(tmp_path):
    frame, _ = nb.simulate_mixtures(100, 12, 2, snr_db=60, random_seed=0)
    frame.rename(columns={"sample_0": "<b>$x$"}).clip(0).to_csv(tmp_path / "matrix.csv")
    out = tmp_path / "out"
    command = ["unmix", str(tmp_path / "matrix.csv"), "--out", str(out), "--max-factors", "3"]
    assert main([*command, "--draws", "30", "--tune", "10", "--cores", "1", "--seed", "1"]) == 0
    summary = json.loads((out / "summary.json").read_text())
    assert summary["n_factors"] == 2 and summary["converged"] is False and summary["seed"] == 1
    lower, mean, upper = (
        pd.read_csv(out / f"scores{p}.csv", index_col=0) for p in ("_lower", "", "_upper")
    )
    assert ((lower <= mean) & (mean <= upper)).all(axis=None)
    np.testing.assert_allclose(mean.sum(axis=1), 1, atol=1e-5)
    assert pd.read_csv(out / "signatures.csv", index_col=0).shape == (100, 2)
    assert set(pd.read_csv(out / "markers.csv")["factor"]) == set(mean.columns)
    assert az.from_netcdf(out / "posterior.nc").attrs["kind"] == "unmix"
    assert "hand-set prior" in (out / "report.html").read_text()
    assert "<b>$x$" not in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.full((20, 5), 50.5), [], "constant"),
        (np.arange(100.5, 200).reshape(20, 5), ["--factors", "6"], "6 factors need more samples"),
        (np.arange(100.5, 200).reshape(20, 5), ["--max-factors", "99"], "limit of 30"),
        (np.arange(100.5, 200).reshape(50, 2), [], "at least 3"),
    ],
)
def test_matrices_that_cannot_be_unmixed(tmp_path, capsys, values, options, cause):
    pd.DataFrame(values).add_prefix("s").to_csv(path := tmp_path / "matrix.csv")
    assert main(["unmix", str(path), "--out", str(tmp_path / "out"), *options]) == 2
    message = capsys.readouterr().err
    assert cause in message and "matrix.csv" in message and not (tmp_path / "out").exists()
