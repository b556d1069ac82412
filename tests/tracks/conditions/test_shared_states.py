"""The search for an experiment's states: its decisions on given evidences, and then on tracks."""

from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

from nobias_ppl.tracks.conditions.cell_modes import Mode, Motion, recast, scout, survey
from nobias_ppl.tracks.conditions.shared_states import (
    count_posterior,
    line_up,
    prior_centres,
    settle_states,
)
from nobias_ppl.tracks.simulate.switching import simulate_tracks

TWO, THREE = [0.02, 2.0], [0.02, 0.25, 2.0]


def mode(log_evidence, Ds, kind="brownian"):
    shape = {"exponent": 0.5} if kind == "fractional" else {}
    motions = [Motion({"motion": kind, "D": D} | shape, np.log(D), False, 0.01) for D in Ds]
    return Mode(log_evidence, motions, {})


def settle(conditions, third_gains, kind_gains=None, intervals=None, scales=None):
    """Cells in which a third state, and a fractional slowest one, gain so many nats."""
    count = len(conditions)

    def answer(i, task):
        scale = scales[i] if scales else 1
        modes = {2: mode(0, np.multiply(TWO, scale)), 3: mode(third_gains[i], THREE)}
        if task is scout:
            return list(modes.values())
        if task.func is survey:
            return modes
        own = task.keywords["mode"]
        kinds = [{"brownian": own} for _ in own.motions]
        Ds = [motion.named["D"] for motion in own.motions]
        gain = kind_gains[i] if kind_gains else -5
        kinds[0]["fractional"] = mode(own.log_evidence + gain, Ds, "fractional")
        return kinds

    def run(tasks):
        return {i: answer(i, task) for i, task in tasks.items() if third_gains[i] is not None}

    names = [str(i) for i in range(count)]
    return settle_states(conditions, [1000] * count, intervals or [0.01] * count, names, run)


def test_the_count_follows_the_sum_of_the_evidences_and_not_a_vote():
    assert len(settle("aaaaa", [9, 9, -1, -1, -1])["states"]) == 3
    found = settle("aaaaa", [1, 1, 1, -2, -2])
    assert len(found["states"]) == 2
    assert found["n_states_posterior"]["3"] == pytest.approx(1 / (1 + np.e))


def test_the_count_posterior_equals_an_enumeration():
    sums, scores = np.random.default_rng(0).normal(0, 3, (3, 4)), np.full(4, -np.inf)
    for counts in map(np.array, product(range(4), repeat=3)):
        score = sums[range(3), counts].sum() - np.log(9) * (counts.max() - counts).sum()
        scores[counts.max()] = max(scores[counts.max()], score)
    np.testing.assert_allclose(count_posterior(sums), softmax(scores))


def test_many_controls_do_not_outvote_a_state_of_a_few_treated_cells():
    found = settle("a" * 30 + "bb", [-6] * 30 + [15, 15])
    assert [state["found_in"] for state in found["states"]] == [["a", "b"], ["b"], ["a", "b"]]
    control, treated = (found["priors"][name][1] for name in ("0", "31"))
    assert control["D"] == treated["D"] == 0.25 and control["log_D_sd"] < treated["log_D_sd"]
    assert not found["unlike"]


@pytest.mark.parametrize(("gain", "count"), [(12, 2), (40, 3)])
def test_a_cell_that_alone_needs_a_state_is_named(gain, count):
    found = settle("aaaa", [-6, gain, -6, -6])
    assert (len(found["states"]), list(found["unlike"])) == (count, ["1"])


def test_a_kind_is_chosen_for_all_conditions_and_each_cell_gets_it_at_its_own_interval():
    found = settle("aabb", [-6] * 4, [8, 8, -3, -3], [0.01, 0.01, 0.04, 0.04])
    first, last = (found["priors"][name][0] for name in "03")
    assert first["motion"] == last["motion"] == "fractional" and first["D"] == 2 * last["D"]
    assert found["states"][0]["motion_probabilities"]["brownian"] == pytest.approx(
        1 / (1 + np.e**10)
    )


def test_further_cells_and_failed_ones_leave_the_priors_of_the_others_alone():
    before = settle("aabb", [-6] * 4, scales=[1, 1.2, 1, 0.8])["priors"]
    after = settle("aabbaaba", [-6] * 7 + [None], scales=[1, 1.2, 1, 0.8, 1.4, 1.3, 0.7, 1])
    assert list(after["priors"]) == [*"0123456"] and after["priors"].items() >= before.items()


def test_a_scout_that_fails_is_replaced():
    assert list(settle("aaa", [None, None, -6])["priors"]) == ["2"]
    assert settle("aa", [None, None]) is None


@pytest.mark.parametrize(
    ("first", "second", "places"),
    [
        ([0.02, 2], [0.005, 15], [[0, 1], [0, 1]]),
        ([0.02, 2], [2.5], [[0, 1], [1]]),
        ([0.02], [2.0], [[0], [1]]),
        ([0.01, 0.5], [0.5, 15], [[0, 1], [1, 2]]),
        ([0.02, 2], [0.02, 0.3, 2], [[0, 2], [0, 1, 2]]),
    ],
)
def test_conditions_line_up_their_states(first, second, places):
    assert line_up([np.log(first), np.log(second)]) == places


def test_a_cell_climbs_from_another_cells_modes_to_its_own_states():
    """The other cell has a state fewer and another frame interval."""
    options = {"anisotropic": False, "max_states": 3, "motion": "brownian", "focal_depth": None}
    design = {"n_tracks": 200, "localization_error": 0.02, "random_seed": 0}
    other = simulate_tracks([0.02, 2.0], frame_interval=0.02, **design)[0]
    own = simulate_tracks([0.01, 0.3, 6.0], frame_interval=0.04, **design)[0]
    modes = survey(own, options, [scout(other, options)[0].point])
    best = max(modes.values(), key=lambda mode: mode.log_evidence)
    Ds = sorted(motion.named["D"] for motion in best.motions)
    assert Ds == pytest.approx([0.01, 0.3, 6.0], rel=0.3)
    assert best.log_evidence == pytest.approx(scout(own, options)[0].log_evidence, abs=1)
    assert recast(own, options, best) == [{"brownian": best}] * 3


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ([0.12, 0.4, 0.35, 0.5, 0.15], [0.11, 0.13, 0.1, 0.4, 0.12], True),
        ([2.0, 2.4, 2.2], [9.0, 11.0, 10.0], False),
        ([2.0], [9.0], False),
        ([0.05, 0.2, 0.8], [0.6, 2.4, 9.6], False),
    ],
)
def test_conditions_share_a_prior_unless_they_lie_beyond_the_cells_scatter(first, second, shared):
    motions = dict(enumerate(Motion({"D": D}, np.log(D), False, 0.01) for D in first + second))
    cells = list(motions)
    centres = prior_centres(motions, {"a": cells[: len(first)], "b": cells[len(first) :]})
    assert (centres["a"] == centres["b"]) == shared
