"""The joint model of cells, on estimates that are drawn directly, without any tracks."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit, softmax

from nobias_ppl.tracks.conditions import joint_design
from nobias_ppl.tracks.conditions.cell_estimates import stack_cells
from nobias_ppl.tracks.conditions.effects import joint_effects, step_down
from nobias_ppl.tracks.conditions.joint_design import Design, baseline_centre, median_sd
from nobias_ppl.tracks.conditions.joint_model import joint_model
from nobias_ppl.tracks.conditions.joint_sampler import conditional, sample_joint

STATES = [{"motion": "brownian", "D": D} for D in (0.02, 2.0)]
TYPICAL = np.array([logit(0.6), *np.log([1.6, 0.02, 2.4, 2.0])])
"""The bound fraction, and each state's rate of leaving and D."""
PLACES = [0, 4, 4, 1, 0, 1, 2, 3, 4]
"""Which of those each parameter of the model repeats."""


def experiment(rng, conditions="aaaabbbb", replicates=None, change=0.0, sd=0.1, error=0.1):
    treated = np.array([name != conditions[0] for name in conditions])[:, None]
    errors = error * rng.uniform(0.5, 1.5, (len(conditions), len(TYPICAL)))
    estimates = rng.normal(TYPICAL + treated * np.array(change), np.hypot(sd, errors))
    rest = {"is_bound": [False] * len(PLACES), "n_switches": [30, 30], "spread": [0.0, 0.0]}
    rest["slow_part"] = [1.0, 0.0]
    cells = {
        f"cell{i}": {"estimate": estimates[i, PLACES], "error": errors[i, PLACES], **rest}
        for i in range(len(conditions))
    }
    columns = {"condition": conditions, "replicate": replicates or [""] * len(conditions)}
    # The other sums over the states are only described.
    return stack_cells(cells, STATES, [0.1, 0.1], columns).isel(parameter=[0, *range(4, 9)])


def effects(cells, draws=4000):
    table = joint_effects(sample_joint(cells, draws, 0), cells)
    return table.set_index(table["quantity"] + table["state"].astype("string").fillna(""))


def dense_covariance(design, error, sds):
    cell, replicate, interaction = np.pad(sds, (0, 3 - len(sds))) ** 2
    condition, label = (x[:, None] == x for x in (design.condition, design.replicate))
    return np.diag(error**2 + cell) + label * (replicate + interaction * condition)


@pytest.mark.parametrize(
    ("conditions", "replicates", "sds"),
    [
        ("aabb", None, 1),
        ("aabb", "1111", 1),
        ("aabb", "1122", 1),
        ("aabb", "1234", 1),
        ("aabb", "1212", 2),
        ("aaaabbbb", "11223344", 2),
        ("aaaabbbb", "11221122", 3),
    ],
)
def test_only_terms_that_the_design_can_show_are_in_the_model(conditions, replicates, sds):
    cells = experiment(np.random.default_rng(0), conditions, replicates)
    assert len(Design.of(cells).sds) == sds


def test_the_collapsed_model_equals_a_dense_normal():
    cells = experiment(np.random.default_rng(1), "aaaabbbcc", [*"1122112", "", "2"], sd=0.4)
    design = Design.of(cells)
    estimate = cells["estimate"].data[:, 0]
    error = cells["error"].data[:, 0]
    sds = np.array([[0.3, 0.2, 0.1], [0.05, 1.0, 0.6]])
    law = conditional(estimate, error, design, sds)
    X = np.column_stack([np.ones(9), design.condition == 1, design.condition == 2])
    prior = np.diag([joint_design.BASELINE_SD, *[joint_design.EFFECT_SD] * 2]) ** 2
    evidence = []
    for row, mean, root in zip(sds, law.mean, law.root, strict=True):
        total = dense_covariance(design, error, row) + X @ prior @ X.T
        gain = prior @ X.T @ np.linalg.inv(total)
        np.testing.assert_allclose(mean, gain @ estimate)
        np.testing.assert_allclose(np.linalg.inv(root @ root.T), prior - gain @ X @ prior)
        evidence.append(stats.multivariate_normal(cov=total).logpdf(estimate))
    assert np.diff(law.log_evidence) == pytest.approx(np.diff(evidence))


def test_the_draws_are_those_of_the_pymc_model():
    """Under the posterior, the gradient of the model's log density has mean 0 (Stein's identity).

    The replicates' scores, which the sampler integrates out, are drawn from a dense normal.
    """
    rng = np.random.default_rng(2)
    cells = experiment(rng, "aaaabbbb", "11221122", change=0.5, sd=0.3).isel(parameter=[0])
    design, model, count = Design.of(cells), joint_model(cells), 3000
    gradient = model.compile_dlogp(mode="FAST_COMPILE")
    draws = sample_joint(cells, count, rng).isel(chain=0)
    member = np.column_stack([np.eye(2)[design.replicate], np.repeat(np.eye(4), 2, axis=0)])
    values = {name: draws[name].data for name in draws}
    estimate, error = cells["estimate"].data[:, 0], cells["error"].data[:, 0]
    found = []
    for i in range(count):
        point = {f"{name}_log__": np.log(values[name][i]) for name in design.sds}
        point |= {name: values[name][i] for name in ("baseline", "effect")}
        cell, replicate, interaction = (values[name][i, 0] for name in design.sds)
        X, weight = member * np.repeat([replicate, interaction], [2, 4]), 1 / (error**2 + cell**2)
        left = estimate - point["baseline"] - design.condition * point["effect"][0]
        covariance = np.linalg.inv(np.eye(6) + X.T * weight @ X)
        scores = rng.multivariate_normal(covariance @ X.T @ (weight * left), covariance)[:, None]
        found.append(
            gradient(point | {"replicate_score": scores[:2], "interaction_score": scores[2:]})
        )
    assert np.abs(stats.ttest_1samp(found, 0).statistic).max() < 4


def test_an_effects_interval_matches_importance_sampling_from_the_prior():
    rng = np.random.default_rng(3)
    cells = experiment(rng, "aaabbb", "123123", change=0.5, sd=0.3).isel(parameter=[0])
    medians = np.log([median_sd(cells, name)[0] for name in Design.of(cells).sds])
    sds = rng.lognormal(medians, joint_design.LOG_SD_SCALE, (100_000, 2))
    centred = (cells["estimate"].data - baseline_centre(cells))[:, 0]
    law = conditional(centred, cells["error"].data[:, 0], Design.of(cells), sds)
    drawn = sample_joint(cells, 40_000, rng)["effect"].data.ravel()
    for level in (0.01, 0.5, 0.99):
        below = stats.norm.cdf(np.quantile(drawn, level), law.mean[:, 1], 1 / law.root[:, 1, 1])
        error = np.sqrt(level * (1 - level) / len(drawn))
        assert softmax(law.log_evidence) @ below == pytest.approx(level, abs=4 * error)


def test_false_alarms_hold_and_intervals_cover():
    rng = np.random.default_rng(4)
    sd = np.array([0.5, 0.5, 0.0, 0.5, 0.2])
    tables = [effects(experiment(rng, "aaabbb", sd=sd), 1000) for _ in range(150)]
    for rows in (slice(0, 1), slice(1, None)):
        alarms = sum(table["shift"].iloc[rows].any() for table in tables)
        assert stats.binomtest(int(alarms), 150, 0.05, "greater").pvalue > 0.01
    truth = np.array([0, 0, 0, 1, 1, 1, 1])
    assert np.mean([(t["lower"] < truth) & (truth < t["upper"]) for t in tables]) > 0.92


def test_a_change_of_release_is_told_from_one_of_binding():
    change = [-np.log(2.5), np.log(2.5), 0, 0, 0]
    table = effects(experiment(np.random.default_rng(5), change=change))
    assert set(table.index[table["shift"]]) == {
        *("slow_share", "occupancy0", "occupancy1", "leaving_rate0")
    }
    assert table.at["leaving_rate0", "lower"] < 2.5 < table.at["leaving_rate0", "upper"]
    drop = expit(TYPICAL[0] + change[0]) - 0.6
    assert table.at["slow_share", "lower"] < drop < table.at["slow_share", "upper"]


def test_days_that_differ_are_not_taken_for_a_treatment_and_pairing_sees_through_them():
    rng, days = np.random.default_rng(6), np.repeat([-0.6, 0.1, 0.0, 0.7], 6)[:, None]
    nested = experiment(rng, "a" * 12 + "b" * 12, list(np.repeat([*"1234"], 6)), sd=0.05)
    nested["estimate"] += days
    assert not effects(nested)["shift"].any()
    assert effects(nested.assign_coords(replicate=("cell", [""] * 24)))["shift"].any()
    paired = experiment(rng, "ab" * 12, list(np.repeat([*"1234"], 6)), change=0.3, sd=0.05)
    paired["estimate"] += days
    assert effects(paired).at["slow_share", "shift"]
    assert not effects(paired.assign_coords(replicate=("cell", [""] * 24)))["shift"].any()


@pytest.mark.parametrize(
    ("bounded", "change", "shift"), [("b", -3, True), ("b", 3, False), ("ab", -3, False)]
)
def test_a_rate_that_is_only_a_bound_can_only_be_shown_to_be_lower(bounded, change, shift):
    cells = experiment(np.random.default_rng(7), change=[0, change, 0, 0, 0])
    cells["is_bound"][:, 2] = cells["condition"].isin(list(bounded))
    row = effects(cells).loc["leaving_rate0"]
    assert (row["shift"], row["lower"], np.isinf(row["upper"])) == (shift, 0, bounded == "ab")


def test_a_lone_cell_is_not_tested():
    table = effects(experiment(np.random.default_rng(8), "abbb", change=3))
    assert not table["shift"].any() and table["p_adjusted"].isna().all()


def test_the_step_down_is_sidaks_for_independent_effects_and_free_for_mirrored_ones():
    draws = np.random.default_rng(9).standard_normal((200_000, 3))
    tails = np.array([0.03, 0.01, 0.5])
    np.testing.assert_allclose(step_down(draws, tails), [1 - 0.97**2, 1 - 0.99**3, 0.5], atol=2e-3)
    np.testing.assert_allclose(step_down(draws[:, :1] * [1, -1], np.full(2, 0.03)), 0.03, atol=1e-4)


@pytest.mark.parametrize(("interval", "tested"), [(0.01, 4), (0.05, 2)])
def test_without_shared_states_a_D_is_compared_only_at_one_frame_interval(interval, tested):
    rng = np.random.default_rng(10)
    nothing = dict.fromkeys(("n_switches", "spread", "slow_part"), ())
    cells = {
        str(i): {"estimate": rng.normal(2 * (i > 2), 0.1, 4), "error": [0.1] * 4} for i in range(6)
    }
    cells = {name: cell | nothing | {"is_bound": [False] * 4} for name, cell in cells.items()}
    columns = {"condition": "aaabbb", "replicate": [""] * 6}
    columns["frame_interval"] = [0.01] * 3 + [interval] * 3
    table = effects(stack_cells(cells, [], [], columns))
    assert len(table) == table["shift"].sum() == tested and "release_rate" in table.index
