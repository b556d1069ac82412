"""Sketches, the proposal and its growth, on posteriors whose answer is known."""

import numpy as np
import pytest
from scipy import special, stats

import nobias_ppl as nb
from nobias_ppl.tracks.camera.sampler.growth import Fitter
from nobias_ppl.tracks.camera.sampler.search import search
from nobias_ppl.tracks.camera.sampler.sketch import normal_sketch, refit
from nobias_ppl.tracks.camera.sampler.weighing import Weighing
from tests.tracks.small import Z_LIMIT


@pytest.fixture(scope="module")
def weighed():
    tracks = nb.simulate_tracks((0.05, 1), n_tracks=300, random_seed=1)[0]
    model = nb.camera_model(tracks)
    target, rng = nb.CameraStep(model=model).target, np.random.default_rng(0)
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


def test_a_proposal_grows_to_cover_a_mode_that_it_misses(weighed):
    (found, good), rng = weighed, np.random.default_rng(2)
    shift = 4 * good.members[0].sketch.root[:, 1]
    moved = good.members[0].sketch._replace(mean=good.members[0].sketch.mean + shift)
    others = [m for m in good.members if len(m.slots) != len(good.members[0].slots)]
    poor = good.with_members([good.members[0]._replace(sketch=moved), *others])
    states = [x.state for x in good.sample(200, found.peaks[0].state, rng)]
    states = [x for x in states if good.target.key(x) == good.target.key(found.peaks[0].state)]

    def typical_weight(proposal):
        return np.exp(np.median([proposal.weigh(x).log_weight for x in states]) - good.log_mass)

    (fitter := Fitter(poor, 0, rng)).grow(poor.weigh(found.peaks[0].state))
    assert typical_weight(poor) > 100 and typical_weight(fitter.proposal) < 10
