"""The joint model of cells, on estimates that are drawn directly, without any tracks."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit, logit, softmax

from nobias_ppl.tracks.conditions import joint_design
from nobias_ppl.tracks.conditions.cell_estimates import (
    UNMEASURED,
    log_odds,
    normal_likelihood,
    occupancies,
    stack_cells,
    without_prior,
    without_prior_exits,
)
from nobias_ppl.tracks.conditions.effects import joint_effects, step_down
from nobias_ppl.tracks.conditions.joint_design import Design, baseline_centre, median_sd
from nobias_ppl.tracks.conditions.joint_model import joint_model
from nobias_ppl.tracks.conditions.joint_sampler import conditional, sample_joint
from nobias_ppl.tracks.conditions.shared_states import shared_states

STATES = [{"motion": "brownian", "D": D, "log_D_sd": 1.0, "slow": D < 0.1} for D in (0.02, 2.0)]
TYPICAL = np.array([logit(0.6), *np.log([1.6, 0.02, 2.4, 2.0])])


def experiment(rng, conditions="aaaabbbb", replicates=None, change=0.0, sd=0.1, error=0.1):
    treated = np.array([name != conditions[0] for name in conditions])[:, None]
    errors = error * rng.uniform(0.5, 1.5, (len(conditions), len(TYPICAL)))
    estimates = rng.normal(TYPICAL + treated * np.array(change), np.hypot(sd, errors))
    rest = {"is_bound": [False] * len(TYPICAL), "n_switches": [30, 30], "spread": [0.0, 0.0]}
    cells = {
        f"cell{i}": {"estimate": estimates[i], "error": errors[i], **rest}
        for i in range(len(conditions))
    }
    columns = {"condition": conditions, "replicate": replicates or [""] * len(conditions)}
    return stack_cells(cells, STATES, columns)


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
    design, estimate, error = (
        Design.of(cells),
        cells["estimate"].data[:, 0],
        cells["error"].data[:, 0],
    )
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
    tables = [effects(experiment(rng, "aaabbb", sd=sd), 2000) for _ in range(150)]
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
    cells["is_bound"][:, 1] = cells["condition"].isin(list(bounded))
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


@pytest.mark.parametrize("slow", ["1", "00", "10", "1100", "1010", "1000"])
def test_log_odds_give_back_the_shares(slow):
    slow = np.array([int(flag) for flag in slow], bool)
    shares = np.random.default_rng(0).dirichlet(np.ones(len(slow)), 5)
    np.testing.assert_allclose(occupancies(log_odds(shares, slow), slow), shares)


def test_a_cells_prior_is_divided_out():
    precision = 1 / 0.5**2 + 1 / 0.8**2
    posterior = (2 / 0.5**2 - 1 / 0.8**2) / precision, precision**-0.5
    assert without_prior(*posterior, -1, 0.8) == pytest.approx((2, 0.5))
    # Eight exits in four seconds, and two from the prior.
    found = without_prior_exits(np.log(10 / 4), 10**-0.5, 2)
    assert found == pytest.approx((np.log(8 / 4), 8**-0.5, False))
    assert without_prior_exits(np.log(3 / 4), 3**-0.5, 2)[2]


def test_a_state_that_a_cell_lacks_says_nothing_of_its_rate_or_D():
    rng = np.random.default_rng(0)
    values = {
        "occupancy": rng.dirichlet([1, 1000], 500),
        "D": rng.lognormal(np.log([0.02, 2]), 0.1, (500, 2)),
        "dwell_time": rng.lognormal(0, 0.5, (500, 2)),
    }
    draws = xr.Dataset({name: (("sample", "state"), x) for name, x in values.items()})
    error = normal_likelihood(draws.assign_attrs(frame_interval=0.01), STATES, 3000)["error"]
    assert (error == UNMEASURED).tolist() == [False, True, True, False, False]


def test_a_bound_state_that_a_cell_puts_to_other_use_counts_as_free():
    values = {"occupancy": [0.4, 0.6], "D": [1.0, 5.0], "dwell_time": [1.0, 1.0]}
    draws = xr.Dataset({name: (("sample", "state"), [x, x]) for name, x in values.items()})
    found = normal_likelihood(draws.assign_attrs(frame_interval=0.01), STATES, 3000)
    assert expit(found["estimate"][0]) < 0.001 and found["error"][2] == UNMEASURED


@pytest.mark.parametrize(
    ("first", "second", "slow"),
    [
        ([[0.02, 2], [0.02, 2], [0.02, 1, 4]], [[0.002, 15]] * 2, [True, False]),
        ([[0.02, 2]] * 2, [[2.5]] * 2, [True, False]),
        ([[0.02]] * 2, [[2.0]] * 2, [True, False]),
        ([[0.01, 0.5]] * 2, [[0.5, 8]] * 2, [True, False, False]),
        ([[0.002, 0.08, 2]] * 3, [[0.002, 0.12, 2]] * 2, [True, True, False]),
    ],
)
def test_conditions_share_their_states(first, second, slow):
    cells = [[{"motion": "brownian", "D": D, "apparent_D": D} for D in c] for c in first + second]
    shared = shared_states(cells, ["a"] * len(first) + ["b"] * len(second), 0.1)
    assert [[state["slow"] for state in states] for states in shared.values()] == [slow] * 2
    assert shared["b"][-1]["D"] == pytest.approx(second[0][-1], rel=0.2)
