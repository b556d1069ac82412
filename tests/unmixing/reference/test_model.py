"""The model with a reference, on simulations whose truth is known, and its step."""

import json
from functools import partial

import anndata
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.unmixing.reference.panel import FLOOR
from tests.unmixing.sampler.chains import assert_same_means, chain

QUICK = {"chains": 1, "draws": 150, "tune": 20, "random_seed": 0, "progressbar": False}
TYPES = ["T cell", "B cell", "monocyte"]


def assert_near(tables, truth, error):
    mean, lower, upper = (table.to_numpy()[:, : truth.shape[1]] for table in tables.values())
    assert np.sqrt(((mean - truth) ** 2).mean(axis=None)) < error
    assert np.mean((lower < truth) & (truth < upper)) > 0.85


@pytest.mark.parametrize(("n_samples", "n_known", "error"), [(1, 3, 0.03), (24, 2, 0.06)])
def test_one_sample_is_enough_and_a_type_that_varies_is_found(mixed, n_samples, n_known, error):
    frame, truth, reference = mixed
    shuffled = reference.sample(frac=0.9, random_state=0).iloc[:, :n_known]
    idata = nb.unmix(frame.iloc[:, :n_samples], reference=shuffled, **QUICK)
    tables = nb.score_tables(idata)
    names = [*[*TYPES[:n_known], "factor_2"][:3], "other"]
    assert list(tables["mean"]) == list(nb.signature_table(idata)) == names
    assert nb.unmixing_summary(idata)["n_factors"] == 3
    assert_near(tables, truth[:n_samples], error)


def test_neither_the_references_errors_nor_a_batch_is_taken_for_a_type(mixed):
    frame, _, reference = mixed
    rng = np.random.default_rng(1)
    batch = np.where(np.arange(24) % 2, rng.lognormal(0, 0.5, (1000, 1)), 1)
    worse = reference * rng.lognormal(0, 0.3, reference.shape)
    assert list(nb.project(frame, reference=worse).types) == TYPES
    assert list(nb.project((frame * batch).round(), reference=reference).types) == TYPES


def test_tumour_that_a_signature_matrix_lacks_is_other_and_a_foreign_sample_fits_poorly():
    rng = np.random.default_rng(0)
    levels = rng.lognormal(4, 1, (3000, 1)) * np.ones(4)
    levels[:90] *= 5 * (np.arange(90)[:, None] % 3 == np.arange(4))
    levels *= 1e6 / levels.sum(axis=0)
    tumour = np.linspace(0, 0.9, 16)
    truth = np.column_stack([rng.dirichlet([3] * 3, 16) * (1 - tumour[:, None]), tumour])
    values = levels @ truth.T * rng.lognormal(0, 0.15, (3000, 16))
    values[:90, 5] = rng.permutation(values[:90, 5])
    reference = pd.DataFrame(levels[:90, :3] * rng.lognormal(0, 0.2, (90, 1)), columns=TYPES)
    idata = nb.unmix(values, reference=reference, **QUICK)
    assert nb.unmixing_summary(idata)["poor_fit"] == ["5"]
    tables = {name: table.drop(index="5") for name, table in nb.score_tables(idata).items()}
    assert_near(tables, np.delete(truth, 5, axis=0), 0.05)


def test_the_command_takes_cells_and_groups_and_tells_activation_from_composition(tmp_path):
    """Monocytes have thrice the RNA. Treatment adds B cells, and induces monocytes' markers."""
    rng, treated = np.random.default_rng(0), np.arange(30) % 2
    own = np.arange(300)[:, None] % 3 == np.arange(3)
    means = rng.lognormal(0, 0.5, (300, 1)) * np.where(own, 1, 0.05) * [1, 1, 3]
    labels = np.arange(600) % 3
    obs = pd.DataFrame({"kind": np.array(TYPES)[labels], "who": np.arange(600) // 200})
    anndata.AnnData(rng.poisson(means.T[labels]), obs.rename(index=str)).write_h5ad(
        tmp_path / "c.h5ad"
    )
    cells = rng.dirichlet([10, 10, 10], 30) + np.outer(treated, [-0.1, 0.1, 0])
    induced = np.where(own[:, 2] & (rng.random(300) < 0.4), rng.lognormal(1, 0.3, 300), 1)
    counts = rng.poisson(2000 * means @ cells.T * induced[:, None] ** treated)
    pd.DataFrame(counts).add_prefix("s").rename_axis("gene").to_csv(tmp_path / "m.csv")
    sheet = pd.DataFrame({"sample": [f"s{i}" for i in range(30)], "treated": treated})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    (tmp_path / "g.csv").write_text("type,group\nT cell,lymphocyte\nB cell,lymphocyte\n")

    out = tmp_path / "out"
    command = ["unmix", tmp_path / "m.csv", "--reference", tmp_path / "c.h5ad", "--out", out]
    command += ["--cell-type", "kind", "--donor", "who", "--groups", tmp_path / "g.csv"]
    command += ["--samples", tmp_path / "sheet.csv", "--compare", "treated"]
    assert main(list(map(str, [*command, "--chains", 1, "--draws", 200, "--seed", 0]))) == 0

    def read(name, columns):
        files = (out / f"{name}{ending}.csv" for ending in ("", "_lower", "_upper"))
        return {path: pd.read_csv(path, index_col=0)[columns] for path in files}

    rna = cells * means.sum(axis=0)
    assert_near(read("scores", TYPES), cells, 0.03)
    assert_near(read("scores_rna", TYPES), rna / rna.sum(axis=1, keepdims=True), 0.03)
    assert_near(read("groups", ["lymphocyte", "monocyte"]), cells @ [[1, 0], [1, 0], [0, 1]], 0.03)
    effects = pd.read_csv(out / "effects.csv", index_col=0).loc[TYPES]
    changes = cells[treated == 1].mean(axis=0) - cells[treated == 0].mean(axis=0)
    np.testing.assert_allclose(effects["mean"], changes, atol=0.02)
    assert not pd.read_csv(out / "samples.csv")["poor_fit"].any()
    assert json.loads((out / "summary.json").read_text())["of_cells"]
    figures = {path.stem for path in (out / "figures").glob("*.png")}
    assert {"stacked", "groups_stacked", "by_covariate", "sample_fit"} <= figures


@pytest.fixture(scope="module")
def tiny():
    """So few and so noisy genes that draws from the prior can be weighted to the posterior."""
    rng = np.random.default_rng(0)
    reference = pd.DataFrame(np.tile([[900.5, 100], [80, 700]], (4, 1)), columns=["a", "b"])
    matrix = reference @ np.array([[0.8, 0.4], [0.1, 0.5]]) * rng.lognormal(0, 0.7, (8, 2))
    return nb.project(matrix, reference=reference)


@pytest.mark.parametrize("tied", [False, True])
def test_the_step_matches_importance_sampling_under_a_users_priors(tiny, tied):
    """The likelihood is written again here. A Potential that ties the samples must not be split."""
    rng, size = np.random.default_rng(1), 200_000
    priors = {"relative_amounts": partial(pm.Gamma, alpha=2, beta=2)}
    with nb.reference_unmixing_model(tiny, priors) as model:
        if tied:
            pm.Potential("alike", -2 * (model["relative_amounts"][:, 0] @ [1, -1]) ** 2)
    step = nb.ReferenceStep(model=model)
    assert step.blocks["samples"].n_rows == (1 if tied else 2)
    points = chain(step, model, 1200)

    def logs(name):
        return np.array([point[f"{name}_log__"] for point in points]).reshape(len(points), -1).T

    relative = rng.gamma(2, 1 / 2, (size, 2, 2))
    fitted = np.log(relative * tiny.amounts @ tiny.signatures.T + FLOOR)
    plain = stats.t.pdf(tiny.levels, 4, fitted, tiny.noise[:, None]).prod(axis=(1, 2))
    alike = np.exp(-2 * (relative[:, 0, 0] - relative[:, 1, 0]) ** 2)
    right, wrong = (plain * alike, plain) if tied else (plain, plain * alike)
    ours, theirs = logs("relative_amounts"), np.log(relative).reshape(size, -1).T
    assert_same_means(ours, theirs, right)
    with pytest.raises(AssertionError):
        assert_same_means(ours, theirs, wrong)

    amounts, sd = rng.exponential(1 / 2, (size, 2)), rng.lognormal(np.log(0.3), 1, (size, 1))
    fitted = np.log(amounts @ tiny.signatures.T + FLOOR)
    fitted += rng.normal(0, 0.3, (size, 1)) * tiny.brightness
    weights = stats.t.pdf(tiny.mean_levels, 4, fitted, np.hypot(sd, 0.01)).prod(axis=1)
    ours = *logs("mean_amounts"), *logs("platform_sd")
    assert_same_means(ours, np.log([*amounts.T, *sd.T]), weights)


def test_the_share_of_other_is_the_posterior_of_an_explicit_dilution(tiny):
    """Given the shared variables, against weighting exponential dilutions by their normal error."""
    rng, model = np.random.default_rng(0), nb.reference_unmixing_model(tiny)
    given = {"least_shortfall": -0.5, "mean_dilution": 0.4, "common_dilution": 0.1}
    scores = pm.draw(pm.do(model, given)["scores"], 1500, random_seed=rng, mode="FAST_COMPILE")
    noise = model["size_noise"].get_value()
    dilution = rng.exponential(0.4 + 0.051 * noise, 100_000)
    weights = stats.norm.pdf(-tiny.explained[0], dilution - 0.5, noise)
    other = 1 - np.exp(-0.1 - dilution)
    assert_same_means([scores[:, 0, -1], scores[:, 0, -1] ** 2], [other, other**2], weights)


@pytest.mark.filterwarnings("ignore")
def test_plain_pymc_calls_work_and_an_unknown_prior_is_refused(mixed):
    frame, truth, reference = mixed
    panel = nb.project(frame, reference=reference)
    with nb.reference_unmixing_model(panel):
        sampled = pm.sample(compute_convergence_checks=False, **QUICK)
        python = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
        predicted = pm.sample_posterior_predictive(sampled, random_seed=0, **python)
    low, high = np.quantile(predicted["posterior_predictive"]["expression"], [0.1, 0.9], (0, 1))
    assert np.mean((low < panel.levels) & (panel.levels < high)) == pytest.approx(0.8, abs=0.06)
    idata = nb.factor_result(sampled, panel)
    assert_near(nb.score_tables(idata), truth, 0.03)
    assert not nb.unmixing_summary(idata)["converged"]
    with pytest.raises(nb.InputError, match="no variable 'yield'. Choose from mean_amounts"):
        nb.reference_unmixing_model(panel, {"yield": pm.LogNormal})
