"""The law of the spans, against enumeration and against molecules simulated one by one."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats

from nobias_ppl.tracks.residence.checks import MISFIT_BELOW, survival_checks
from nobias_ppl.tracks.residence.kernels.survival import log_likelihoods
from nobias_ppl.tracks.residence.model import observe_stays
from nobias_ppl.tracks.residence.spans import SpanSimulator, tally_spans
from nobias_ppl.tracks.residence.stays import Stays
from tests.tracks.residence.experiments import TWO_CLASSES, simulated_stays
from tests.tracks.small import Z_LIMIT

FRAMES, MISSING, REACH, MIN_POINTS = 9, 0.25, 2, 3
# Rates of leaving, weights in the first frame and later, the mean hazard and its squared cv.
ONE = np.log([0.9, 0.1, 0.2, 0.8, 0.6, 0.4, 0.15, 0.5])
OTHER = np.log([1.4, 0.3, 0.5, 0.5, 0.9, 0.1, 0.05, 1.3])


def one_cell(starts, spans):
    cell = {"n_frames": FRAMES, "missing": MISSING, "reach": REACH, "min_points": MIN_POINTS}
    tracks = pd.DataFrame({"cell": 0, "start": starts, "span": spans, "bound": 1.0})
    return Stays(pd.DataFrame([cell]), tracks)


def enumerated(parameters, start, n_classes=2):
    """P(span), from every lifetime and every pattern of missed frames."""
    *classes, b, v = np.exp(parameters)
    leaving, *weights = np.reshape(classes, (3, 2))[:, :n_classes]
    room, hazard, chances = FRAMES - 1 - start, stats.gamma(1 / v, scale=b * v), Counter()
    nodes = hazard.ppf((np.arange(20_000) + 0.5) / 20_000)
    lags = np.arange(room + 1)
    there = np.exp(-np.outer(lags, nodes)).mean(axis=1)
    there *= np.exp(-np.outer(lags, leaving)) @ weights[start > 0] if n_classes else 1
    for life, chance in enumerate(-np.diff(there, append=0)):
        for seen in product([0, 1], repeat=life):
            track = [0]
            for lag in np.flatnonzero(seen) + 1:
                track += [lag] if lag - track[-1] <= REACH else []
            if len(track) >= MIN_POINTS:
                chances[track[-1]] += chance * np.where(seen, 1 - MISSING, MISSING).prod()
    return {span: chance / chances.total() for span, chance in chances.items()}


@pytest.mark.parametrize(("start", "n_classes"), [(0, 2), (2, 2), (5, 2), (2, 1), (0, 0)])
def test_the_likelihood_matches_enumeration(start, n_classes):
    """The pattern of gaps has a factor that no parameter touches, so ratios are compared."""
    one, other = (enumerated(x, start, n_classes) for x in (ONE, OTHER))
    for span in one:
        tally = tally_spans(one_cell([start], [span]), np.array([span]))
        ours = [log_likelihoods(tally, np.array([n_classes]), x[None])[0][0] for x in (ONE, OTHER)]
        assert ours[0] - ours[1] == pytest.approx(np.log(one[span] / other[span]), abs=2e-4)


@pytest.mark.parametrize("n_classes", [0, 1, 2])
def test_the_gradient_matches_differences(n_classes):
    spans = np.array([2, 8, 3, 5, 2])
    tally, counts = tally_spans(one_cell([0, 0, 1, 2, 6], spans), spans), np.array([n_classes])
    rough = optimize.approx_fprime(ONE, lambda x: log_likelihoods(tally, counts, x[None])[0][0])
    assert log_likelihoods(tally, counts, ONE[None])[1][0] == pytest.approx(rough, abs=1e-5)


@pytest.mark.parametrize("start", [0, 3, 5])
def test_simulated_spans_follow_the_enumerated_law(start):
    simulate = SpanSimulator(one_cell(np.full(20_000, start), 2))
    spans, law = simulate([2], ONE[None], np.random.default_rng(0)), enumerated(ONE, start)
    counts = [np.count_nonzero(spans == span) for span in law]
    assert sum(counts) == len(spans)
    assert stats.chisquare(counts, len(spans) * np.array([*law.values()])).pvalue > 1e-4


def at_the_truth(stays, classes):
    """A model with the truth of the simulation fixed, and a posterior with no scatter."""
    with pm.Model() as model:
        fixed = {"bleaching": 0.02, "bleaching_cv": 0.5, "earlier_light": 0.0, "n_classes": 2}
        observe_stays(stays, max_classes=2, residence_time=classes[0], weight=classes[1], **fixed)
    draws = {
        v.name: (
            ("chain", "draw", *model.named_vars_to_dims[v.name]),
            np.zeros((1, 1, *v.type.shape)),
        )
        for v in model.free_RVs
    }
    return model, xr.Dataset(draws)


@pytest.fixture(scope="module")
def blinking():
    return simulated_stays(n_events=20_000, n_frames=60, cell_sd=0, missing=0.1, max_gap=1)


def test_the_shares_of_the_events_give_the_spans_of_simulated_molecules(blinking):
    """This tests the weights: of stays between frames, of the first frame, and of broken tracks."""
    model, _ = at_the_truth(blinking, TWO_CLASSES)
    still = {v: np.zeros(v.type.shape) for v in model.free_RVs}
    spans = pm.draw(pm.do(model, still)["spans"], 10, random_seed=0, mode="FAST_COMPILE")
    tracks = blinking.tracks
    for own in tracks.groupby(["cell", tracks["start"] > 0]).indices.values():
        test = stats.ttest_ind(np.log(tracks["span"][own]), np.log(spans[:, own].ravel()))
        assert abs(test.statistic) < Z_LIMIT


@pytest.mark.parametrize(("times", "fits"), [([1.5, 20], True), ([1.5, 15], False)])
def test_the_check_tells_a_fit_from_a_misfit(blinking, times, fits):
    checks = survival_checks(*at_the_truth(blinking, (times, TWO_CLASSES[1])), seed=0)
    p_values = dict(zip(checks["condition"].data, checks["p_value"].data, strict=True))
    assert p_values["H2B"] >= MISFIT_BELOW
    assert (p_values["WT"] >= MISFIT_BELOW) == fits
