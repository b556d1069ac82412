import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from nobias_ppl.classifier.evidence import MOST_STEPS, Labelling, _exponents, gather_evidence
from nobias_ppl.classifier.kinds import TYPES
from nobias_ppl.classifier.pooling import decide
from nobias_ppl.classifier.states import classify_states
from nobias_ppl.classifier.verdict import verdict
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture
from nobias_ppl.tracks.simulate.switching import simulate_tracks

MIXTURE = [Motion("FBM", 0.045, 0.5), Motion("BM", 0.9)]


def result_with(tracks, states, n_states, **more):
    """The groups that the classifier reads, with the given labels in place of inferred ones."""
    steps = {
        "point": ("step", tracks.steps),
        "probability": (("step", "state"), np.eye(n_states)[states[tracks.steps]]),
        **more,
    }
    return xr.DataTree.from_dict({"tracks": tracks.to_dataset(), "steps": xr.Dataset(steps)})


def types_of(answers):
    return [answer["diffusion_type"] for answer in answers]


def test_segments_end_at_a_switch_a_gap_a_wrong_link_and_a_new_track():
    tracks, _ = simulate_mixture(MIXTURE, n_tracks=2, n_steps=np.array([25, 12]), random_seed=0)
    point = np.arange(39)
    tracks = replace(tracks, frames=tracks.frames + 3 * ((point > 17) & (point < 26)))
    states = ((point >= 6) & (point < 10)).astype(int)
    idata = result_with(tracks, states, 2, wrong_link=("step", 0.9 * (tracks.steps == 31)))
    windows = Labelling.from_fit(idata).windows()
    assert windows.first.tolist() == [0, 10, 18, 26, 32]
    assert windows.length.tolist() == [6, 7, 7, 5, 6]
    assert not windows.owner.any()


def test_a_large_state_is_read_evenly_up_to_the_calibrated_size():
    tracks, states = simulate_mixture(MIXTURE[1:], n_tracks=3000, n_steps=20, random_seed=0)
    windows = Labelling.from_fit(result_with(tracks, states, 1)).windows()
    assert windows.length.sum() == MOST_STEPS
    assert windows.first.max() > 0.99 * len(tracks.frames)


def test_evidence_holds_the_lag_products_of_each_segment():
    tracks, states = simulate_mixture(MIXTURE[:1], n_tracks=2, n_steps=[6, 30], random_seed=0)
    (evidence,) = gather_evidence(Labelling.from_fit(result_with(tracks, states, 1)))
    for products, positions in zip(evidence.products, np.split(tracks.positions, [7]), strict=True):
        steps = np.diff(positions, axis=0)
        np.testing.assert_allclose(products, [np.trace(steps @ steps.T, k) for k in range(13)])


@pytest.mark.parametrize("alpha", [0.3, 1, 1.7])
def test_the_direct_exponents_ignore_noise(alpha):
    lag = np.arange(13)
    covariance = ((lag + 1) ** alpha - 2 * lag**alpha + abs(lag - 1) ** alpha) / 2
    covariance[:2] += 0.7 * np.array([2, -1])
    np.testing.assert_allclose(_exponents(covariance / covariance[0]), alpha)


@pytest.mark.parametrize("model", ["camera", "paper"])
def test_inferred_states_get_their_types(model):
    tracks, _ = simulate_mixture(MIXTURE, n_tracks=200, random_seed=0)
    idata = fit_tracks(tracks, model=model, chains=1, draws=40, random_seed=0, progressbar=False)
    slow, fast = answers = classify_states(idata)
    assert types_of(answers) == ["FBM", "BM"]
    assert slow["alpha"] == pytest.approx(0.5, abs=0.15)
    assert slow["D_is_apparent"] and "apparent" in slow["type_note"]
    assert not fast["D_is_apparent"] and "Brownian" in fast["type_note"]
    assert sum(slow["type_probabilities"].values()) == pytest.approx(1)


def test_noise_is_told_from_subdiffusion_with_the_same_lag_one_correlation():
    # Both have a correlation of -0.29 between neighbouring steps.
    options = {"n_tracks": 300, "n_steps": 50, "frame_interval": 1, "random_seed": 0}
    noisy = simulate_mixture([Motion("BM", 0.5)], localization_error=0.84, **options)
    subdiffusive = simulate_mixture([Motion("FBM", 0.5, 0.5)], **options)
    assert types_of(classify_states(result_with(*noisy, 1))) == ["BM"]
    assert types_of(classify_states(result_with(*subdiffusive, 1))) == ["FBM"]


def test_blurred_noisy_brownian_states_are_not_called_anomalous():
    tracks, _ = simulate_tracks((0.015, 0.15, 1.5), n_tracks=600, n_steps=20, random_seed=0)
    idata = fit_tracks(tracks, model="paper", chains=1, draws=40, random_seed=0, progressbar=False)
    assert not any(answer["D_is_apparent"] for answer in classify_states(idata))


@pytest.mark.parametrize(("n_tracks", "n_steps"), [(500, 4), (3, 20), (1, 1)])
def test_too_little_data_is_undetermined(n_tracks, n_steps):
    data = simulate_mixture(MIXTURE[:1], n_tracks=n_tracks, n_steps=n_steps, random_seed=0)
    for answer in classify_states(result_with(*data, 2)):
        assert answer["diffusion_type"] == "undetermined"
        assert answer["alpha"] is None and not answer["D_is_apparent"]
        assert "Too little data" in answer["type_note"]


@pytest.mark.parametrize("dims", [1, 3])
def test_one_and_three_dimensions(dims):
    motions = [Motion("BM", 0.05), Motion("FBM", 2, 1.6)]
    data = simulate_mixture(motions, n_tracks=250, dims=dims, random_seed=0)
    assert types_of(classify_states(result_with(*data, 2))) == ["BM", "FBM"]


def test_a_motionless_state_gets_a_finite_answer():
    data = simulate_mixture([Motion("BM", 0), Motion("BM", 1)], n_tracks=50, random_seed=0)
    answers = classify_states(result_with(*data, 2))
    json.dumps(answers, allow_nan=False)
    assert answers[0]["diffusion_type"] in ("CTRW", "undetermined")


def test_an_anomalous_verdict_needs_more_evidence_than_a_brownian_one():
    assert decide(np.array([0.85, 0.15, 0, 0, 0])) == "BM"
    assert decide(np.array([0.15, 0.85, 0, 0, 0])) == "undetermined"
    assert decide(np.array([0.05, 0, 0, 0.95, 0])) == "LW"


@pytest.mark.parametrize(
    ("motion", "exponent", "called", "alpha", "agrees", "apparent"),
    [
        ("brownian", 1, "BM", 1, True, False),
        ("brownian", 1, "CTRW", 0.5, False, True),
        ("brownian", 1, "confined", 0.3, False, True),
        ("fractional", 0.5, "FBM", 0.6, True, True),
        ("fractional", 0.5, "FBM", 1.4, False, True),
        ("fractional", 0.5, "confined", 0.4, False, True),
        ("confined", 1, "confined", 0.3, True, False),
        ("confined", 1, "FBM", 0.3, False, False),
        ("directed", 1, "LW", 1.7, True, False),
        ("directed", 1, "FBM", 1.7, True, False),
        ("directed", 1, "BM", 1, False, False),
    ],
)
def test_the_note_says_whether_the_fit_and_the_network_agree(
    motion, exponent, called, alpha, agrees, apparent
):
    answer = verdict(0.01 + 0.95 * np.equal(TYPES, called), alpha, motion, exponent)
    assert ("disagree" not in answer["type_note"]) == agrees
    json.dumps(answer)
    assert motion in answer["type_note"].lower()
    assert answer["D_is_apparent"] == ("apparent" in answer["type_note"]) == apparent


def test_an_unsure_network_leaves_the_fit_its_verdict():
    for alpha in (None, 0.8):
        note = verdict(np.full(5, 0.2), alpha, "confined")["type_note"]
        assert "confined" in note and "agree" not in note
