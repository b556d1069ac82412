"""The robust model's density and moves, each against an independent calculation."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.unmixing.integrated_mixture import IntegratedMixture, Layouts
from nobias_ppl.unmixing.kernels.integrated import draw_scores, log_ratios
from nobias_ppl.unmixing.kernels.vertices import anchored_density, vertex_log_density
from nobias_ppl.unmixing.subspace.anchors import anchored_prior
from tests.unmixing.sampler.chains import assert_same_means, chain

ANCHORS = {
    1: np.zeros((1, 0)),
    2: np.array([[1.6], [-1.5]]),
    3: np.array([[1.8, 0], [-1, 1.6], [-1, -1.7]]),
}
POINTS = np.array([[1.3, 0.1], [-0.7, 0.9], [0.1, -0.4], [-0.9, -0.2]])
NOTHING = np.empty((0, 1))


def tiny_subspace(n_samples=4, noise=0.02, replicates=1.0):
    priors = []
    for count, anchors in ANCHORS.items():
        full = np.ones((count, count))
        priors.append(anchored_prior(anchors, 0.04 * full, 0.05 * full, 0.07 * full, n_named=0))
    subspace = nb.Subspace.fixed(n_samples, 50, priors)
    for count, candidate in subspace.candidates.items():
        subspace.candidates[count] = replace(candidate, misfit=noise)
    sample_noise = np.resize([1, 2, 0.5, 1.0], n_samples)
    return replace(
        subspace, axis_noise=np.zeros(2), sample_noise=sample_noise, replicates=replicates
    )


def density(points, concentration, purity, cloud, noise=0.02):
    layout = Layouts(tiny_subspace(len(points), noise), points)(
        3, 1, 1, concentration, purity, cloud
    )
    return np.exp(log_ratios(ANCHORS[3], layout, NOTHING, NOTHING) + layout.log_cloud), layout


def test_the_anchored_prior_is_a_student_t_for_each_face():
    subspace, rng = tiny_subspace(), np.random.default_rng(0)
    prior, vertices = subspace.candidates[3].prior, ANCHORS[3] + rng.normal(0, 0.2, (3, 2))
    inverse = np.linalg.inv(np.column_stack([np.ones(3), ANCHORS[3]]))
    shares = np.column_stack([np.ones(3), vertices]) @ inverse
    face = stats.multivariate_t([0.04, 0.04], 0.05**2 + 0.07**2 * np.eye(2), df=4)
    expected = sum(face.logpdf(np.delete(shares[:, r], r)) for r in range(3))
    expected += 3 * np.linalg.slogdet(inverse)[1] - prior.log_constant - np.log(6)
    assert vertex_log_density(vertices[[2, 0, 1]], prior) == pytest.approx(expected)


@pytest.mark.parametrize("concentration", [0.4, 1.0, 3.0, 30.0])
def test_the_closed_form_is_a_density_and_is_near_the_exact_integral(concentration):
    """It has the noise right at the faces, and keeps 1 - 1/R of its variance at the centre."""
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-3, 3, 241)]), axis=-1).reshape(-1, 2)
    subspace = replace(tiny_subspace(len(grid)), sample_noise=np.ones(len(grid)))
    layout = Layouts(subspace, grid)(3, 1, 1, concentration, 0.2, 0)
    whole = np.exp(log_ratios(ANCHORS[3], layout, NOTHING, NOTHING) + layout.log_cloud)
    assert whole.sum() * 0.025**2 == pytest.approx(1, abs=0.01)

    points = POINTS * (0.3 if concentration > 10 else 1)
    ours, layout = density(points, concentration, 0.2, 0)
    fitted = np.random.default_rng(0).dirichlet([concentration] * 3, 300_000) @ ANCHORS[3]
    sd = np.sqrt(0.02 * (2 / 3 if concentration > 10 else 1) * layout.sample_noise)[:, None, None]
    mixed, pure = (
        stats.norm.pdf(points[:, None], means, sd).prod(axis=2).mean(axis=1)
        for means in (fitted, ANCHORS[3])
    )
    np.testing.assert_allclose(ours, 0.8 * mixed + 0.2 * pure, rtol=0.2)


def test_logp_is_the_density_that_draw_draws_from_whatever_the_replicates():
    subspace = replace(tiny_subspace(4000, replicates=3.0), sample_noise=np.ones(4000))
    with pm.Model():
        scalars = {"variance": 1, "misfit": 1, "concentration": 2, "purity": 0.3, "cloud": 0}
        mixture = IntegratedMixture("y", subspace, 3, ANCHORS[3], **scalars, yields=1)
    points = pm.draw(mixture, random_seed=0, mode="FAST_COMPILE")
    # Under draws from p, the mean of q / p is one, for a density q that lies within p.
    ratios = stats.norm.pdf(points, 0, 0.3).prod(axis=1)
    ratios /= np.exp(pm.logp(mixture, points).eval(mode="FAST_COMPILE"))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.15


def test_the_gradients_match_differences():
    prior = tiny_subspace().candidates[3].prior
    layout, vertices = density(POINTS, 1.7, 0.2, 0.3)[1], 0.8 * ANCHORS[3] + 0.03

    def total(vertices):
        first, second = np.empty((2, 3, 2))
        value = anchored_density(vertices, prior, first)
        return value + log_ratios(vertices, layout, second, NOTHING).sum(), first + second

    steps = 1e-6 * np.eye(6).reshape(6, 3, 2)
    differences = [(total(vertices + step)[0] - total(vertices - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(total(vertices)[1].ravel(), differences, rtol=1e-5)


def test_drawn_scores_match_importance_sampling():
    rng, size = np.random.default_rng(0), 200_000
    layout = density(POINTS, 2.0, 0.1, 0, noise=0.08)[1]
    ours = np.array([draw_scores(rng, ANCHORS[3], layout)[0] for _ in range(1500)])
    scores = rng.dirichlet([2.0] * 3, size)
    scores[: size // 10] = np.resize(np.eye(3), (size // 10, 3))
    for i, point in enumerate(POINTS):
        sd = np.sqrt(0.08 * layout.sample_noise[i])
        weights = stats.norm.pdf(point, scores @ ANCHORS[3], sd).prod(axis=1)
        assert_same_means(ours[:, i].T, scores.T, weights)


def test_the_chain_matches_importance_sampling_from_the_prior_across_counts():
    rng, size, subspace = np.random.default_rng(1), 30_000, tiny_subspace(replicates=1.3)
    with pm.Model() as model:
        count = pm.Categorical("n_factors", [0, 0.1, 0.4, 0.5])
        scalars = {
            "concentration": pm.LogNormal("alpha", 0.3, 0.6),
            "purity": pm.Beta("pure", 2, 3),
        }
        vertices = nb.Vertices("vertices", subspace, count)
        IntegratedMixture(
            "y",
            subspace,
            count,
            vertices,
            variance=1,
            misfit=1,
            cloud=0.3,
            yields=pm.LogNormal("own", 0.2, 0.5, shape=3),
            **scalars,
            observed=POINTS,
        )
    points = chain(nb.ReversibleJump(model=model, jumps=5, pilot_sweeps=200), model, 2500)

    def statistics(counts, vertices, log_alpha, purity_odds):
        reach = np.linalg.norm(vertices, axis=2)
        nearest = np.linalg.norm(vertices - POINTS[0], axis=2)
        return (
            counts == 2,
            counts == 3,
            reach.max(axis=1),
            nearest.min(axis=1),
            log_alpha,
            purity_odds,
        )

    counts = rng.choice([1, 2, 3], size, p=[0.1, 0.4, 0.5])
    alpha, purity = rng.lognormal(0.3, 0.6, size), rng.beta(2, 3, size)
    drawn = np.zeros((size, 3, 2))
    weights = np.empty(size)
    layouts = Layouts(subspace, POINTS, 1 / 1.3)
    for j, n in enumerate(counts):
        drawn[j, :n, : n - 1] = vertices = model["vertices"].owner.op.draw(rng, n)
        layout = layouts(n, 1, 1, alpha[j], purity[j], 0.3)
        weights[j] = np.exp(log_ratios(vertices, layout, NOTHING, NOTHING).sum())
    names = "n_factors", "vertices", "alpha_log__", "pure_logodds__"
    ours = statistics(*(np.array([point[name] for point in points]) for name in names))
    theirs = statistics(counts, drawn, np.log(alpha), np.log(purity / (1 - purity)))
    assert_same_means(ours, theirs, weights)
    yields = np.array([point["own_log__"][0] for point in points])
    assert stats.kstest(yields[::5], stats.norm(0.2, 0.5).cdf).pvalue > 0.001
    assert all(p["stats"]["yields"][0] == pytest.approx(np.exp(p["own_log__"][0])) for p in points)
    with pytest.raises(AssertionError):
        assert_same_means(ours, theirs, weights * np.where(counts == 3, 3, 1))


def test_the_step_and_the_model_have_one_density():
    """The step keeps to one of the R! orders of the factors."""
    frame, _ = nb.simulate_mixtures(200, 20, 3, n_pure=2, random_seed=0)
    subspace = nb.project(nb.as_expression(frame, "linear"), max_factors=4)
    model = nb.robust_unmixing_model(replace(subspace, replicates=2.0))
    sampler = nb.ReversibleJump(model=model, pilot_sweeps=30).sampler
    logp = model.compile_logp(mode="FAST_COMPILE")
    gaps = [
        logp(sampler.pack(tuning.state))
        + np.log(np.arange(1, count + 1)).sum()
        - tuning.state.density
        for count, tuning in sampler.tunings.items()
    ]
    assert len(gaps) == 4 and np.ptp(gaps) < 1e-6


def test_a_potential_on_the_vertices_is_refused_by_name():
    with pm.Model(), pytest.raises(nb.UnsupportedModelError, match="belief.*LinearMixture"):
        subspace = tiny_subspace()
        vertices = nb.Vertices("vertices", subspace, 3)
        scalars = dict.fromkeys(("variance", "misfit", "concentration", "purity", "cloud"), 0.5)
        IntegratedMixture("y", subspace, 3, vertices, **scalars, observed=POINTS)
        pm.Potential("belief", vertices[0, 0])
        nb.ReversibleJump()
