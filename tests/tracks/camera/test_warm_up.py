"""Sketches, the proposal and its growth, on posteriors whose answer is known."""

import numpy as np
import pytest
from scipy import special, stats

import nobias_ppl as nb
from benchmarks import track_coverage
from nobias_ppl.tracks.camera.sampler.growth import Fitter
from nobias_ppl.tracks.camera.sampler.proposal import Proposal
from nobias_ppl.tracks.camera.sampler.search import search
from nobias_ppl.tracks.camera.sampler.sketch import normal_sketch, refit
from nobias_ppl.tracks.camera.sampler.tilt import (
    Family,
    Tilt,
    draw_tilted,
    fit_tilt,
    log_tilts,
    with_tails,
)
from nobias_ppl.tracks.camera.sampler.weighing import Weighing
from tests.tracks.small import Z_LIMIT


@pytest.fixture(scope="module")
def weighed():
    tracks = nb.simulate_tracks((0.05, 1), n_tracks=300, random_seed=1)[0]
    model = nb.camera_model(tracks)
    target, rng = nb.CameraStep(model=model, reuse="warm-up").target, np.random.default_rng(0)
    with np.errstate(all="ignore"):
        found = search(
            target, target.from_point(model.initial_point(0)), rng, here=False, widely=True
        )
        yield found, Weighing(target, found, rng).run(0.8)[0]


def test_a_refit_straightens_the_logarithm_of_a_gamma_variable():
    """Its cube root is nearly normal, and a second coordinate depends on that root."""
    rng = np.random.default_rng(0)
    first = np.log(rng.gamma(4, size=300))
    second = rng.normal(3 * np.exp(first / 3), 0.3)
    pull = (second - 3 * np.exp(first / 3)) / 0.09
    gradients = np.column_stack([4 - np.exp(first) + pull * np.exp(first / 3), -pull])
    x = np.column_stack([first, second])
    sketch = refit(
        normal_sketch(x.mean(axis=0), np.cov(x.T), np.zeros(2, bool)), x, gradients, 1, 1
    )
    np.testing.assert_allclose(sketch.bend, [1 / 3, 0], atol=0.03)
    drawn = sketch.place(rng.normal(size=(4000, 2)))
    assert np.nanmean(drawn[:, 0]) == pytest.approx(special.digamma(4), abs=0.05)


def test_the_reference_draws_a_truncated_prior(weighed):
    found, proposal = weighed
    target, rng = proposal.target, np.random.default_rng(0)
    place = target._values.offsets[target.names.index("error_spread")]
    drawn = 0.8 * special.expit(found.reference.draw(np.full(4000, place), rng))
    prior = stats.lognorm(0.6, scale=0.3)
    assert stats.kstest(prior.cdf(drawn) / prior.cdf(0.8), "uniform").pvalue > 1e-3


def test_the_weights_give_the_evidence_whatever_the_proposal(weighed):
    """Were a member's density not that of its draws, a poorer proposal would give another mean."""
    proposal, rng = weighed[1], np.random.default_rng(1)
    wide = [
        m._replace(sketch=m.sketch._replace(root=1.15 * m.sketch.root)) for m in proposal.members
    ]
    means, errors = [], []
    for each in (proposal, proposal.with_members([m._replace(shuffle=0.5) for m in wide])):
        points = (each.fresh(rng) for _ in range(1500))
        weights = [np.exp(x.log_weight - proposal.log_mass) if x else 0 for x in points]
        means.append(np.mean(weights))
        errors.append(stats.sem(weights))
    assert abs(means[0] - means[1]) < Z_LIMIT * np.hypot(*errors) < 0.5 * means[0]


def test_a_tilt_keeps_the_evidence_and_evens_the_weights(weighed):
    proposal, rng = weighed[1], np.random.default_rng(3)
    plain = Proposal(proposal.target, proposal.reference, proposal.members, Tilt.flat())
    points = [[each.fresh(rng) for _ in range(2000)] for each in (proposal, plain)]
    weights = [
        [np.exp(x.log_weight - proposal.log_mass) if x else 0 for x in own] for own in points
    ]
    (tilted, flat), error = np.mean(weights, axis=1), np.hypot(*stats.sem(weights, axis=1))
    # The mean of each member's tilt is itself estimated, to a few percent.
    assert abs(tilted - flat) < Z_LIMIT * np.hypot(error, 0.04 * flat) < 0.5 * flat
    spreads = [stats.iqr(np.log([w for w in own if w])) for own in weights]
    assert spreads[0] < spreads[1]


def test_tilted_draws_follow_the_tilts_density():
    """Against quadrature, for the logarithm of a gamma variable beside a member with no tilt."""
    rng = np.random.default_rng(0)
    sketch = normal_sketch(np.zeros(1), np.eye(1) / 3, np.zeros(1, bool))
    seen = [(x, 3 - 3 * np.exp(x)) for x in rng.normal(0, 0.6, (200, 1))]
    tilt = fit_tilt([Family([0], [sketch], np.ones((1, 1), bool), [seen])], 2, rng)
    z = np.linspace(-6, 6, 2001)
    grid = with_tails(z)
    density = stats.norm.pdf(z) * np.exp(log_tilts(tilt, np.array([0]), grid[:, None, None])[:, 0])
    draws = np.zeros((6000, 1))
    own = np.array([draw_tilted(tilt, np.array([1.0, 2.0]), u, rng) for u in draws]) == 0
    mass = np.trapezoid(density, z)
    assert stats.binomtest(own.sum(), len(own), mass / (mass + 1)).pvalue > 1e-3
    ranks = np.interp(draws[own, 0], grid, (density.cumsum() - density / 2) / density.sum())
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    assert stats.skew(draws[own, 0]) < -0.2  # That of the gamma's logarithm is -0.62.


def test_a_proposal_grows_to_cover_a_mode_that_it_misses(weighed):
    (found, good), rng = weighed, np.random.default_rng(2)
    shift = 4 * good.members[0].sketch.root[:, 1]
    moved = good.members[0].sketch._replace(mean=good.members[0].sketch.mean + shift)
    others = [m for m in good.members if len(m.slots) != len(good.members[0].slots)]
    members = [good.members[0]._replace(sketch=moved), *others]
    poor = Proposal(good.target, good.reference, members, Tilt.flat())
    states = [x.state for x in good.sample(200, found.peaks[0].state, rng)]
    states = [x for x in states if good.target.key(x) == good.target.key(found.peaks[0].state)]

    def typical_weight(proposal):
        return np.exp(np.median([proposal.weigh(x).log_weight for x in states]) - good.log_mass)

    (fitter := Fitter(poor, 0, rng)).grow(poor.weigh(found.peaks[0].state))
    assert typical_weight(poor) > 100 and typical_weight(fitter.proposal) < 10


@pytest.mark.parametrize(("index", "true_count"), [(36, 1), (22, 3)])
def test_the_search_trades_a_spread_of_D_for_a_state_and_back(index, true_count):
    """The best mode has two states in both, and the true structure is within three nats of it."""
    model = nb.camera_model(track_coverage.simulate(index)[0])
    target, rng = nb.CameraStep(model=model, reuse="warm-up").target, np.random.default_rng(0)
    with np.errstate(all="ignore"):
        found = search(
            target, target.from_point(model.initial_point(0)), rng, here=False, widely=True
        )
    assert found.log_evidence[true_count - 1] > -4


@pytest.mark.slow
def test_the_search_undoes_a_switch_that_later_ones_make_needless(shared):
    """Switches on frame boundaries gain 6 nats here at first, and lose 8 beside stray spots."""
    [path] = (shared / "data" / "tracks").rglob("*CTCF*rep1_cell02.mat")
    slow = {"motion": "fractional", "D": 0.177, "exponent": 0.25}
    states = [state | {"log_D_sd": 0.5} for state in (slow, {"D": 0.5}, {"D": 4.0})]
    model = nb.camera_model(nb.read_tracks(path), states=states, focal_depth=0.7)
    target, rng = nb.CameraStep(model=model).target, np.random.default_rng(0)
    with np.errstate(all="ignore"):
        found = search(
            target, target.from_point(model.initial_point(0)), rng, here=False, widely=False
        )
    best = target.to_point(found.peaks[0].state)
    assert best["stray_spots"] and not best["on_boundary"]
