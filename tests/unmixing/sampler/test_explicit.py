"""The step samples the model that it is given, or refuses by name."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.unmixing.subspace.paper import log_prior_mass
from nobias_ppl.unmixing.subspace.record import normal_prior
from samplers import reversible_jump_calibration as calibration
from samplers.ranks import passes
from tests.unmixing.sampler.chains import assert_same_means, chain, monte_carlo_error

N_GENES = 5
OBSERVED = np.array([[1.2, 0.5, 0.9], [-0.8, 0.7, 0.5], [0.1, -1.0, 1.1]])
MEANS = {2: np.array([[1.0], [-0.5]]), 3: np.array([[1.0, 0], [-0.5, 1], [0, -1]])}


def tiny_subspace(n_samples=3, limit=False):
    priors = [normal_prior(mean, 1.0) for mean in MEANS.values()]
    for k, prior in enumerate(priors, start=1):
        if limit:
            prior = prior._replace(limits=np.eye(k, 1), limit_norms=np.ones(1))
            prior = prior._replace(log_constant=log_prior_mass(prior, 200_000))
        priors[k - 1] = prior
    return nb.Subspace.fixed(n_samples, N_GENES, priors)


def mix(subspace, count, variance, concentration=1.0, observed=OBSERVED):
    vertices = nb.Vertices("vertices", subspace, count)
    scores = nb.Scores("scores", subspace, count, concentration)
    nb.LinearMixture("y", subspace, count, vertices, scores, variance, observed=observed)


def run(model, draws, **options):
    step = nb.ReversibleJump(model=model, **{"sweeps": 2, "pilot_sweeps": 300, **options})
    points = chain(step, model, draws)
    return {name: np.array([point[name] for point in points]) for name in points[0]}


def brute_force(
    rng, subspace, counts, variance, concentration, tilts=(1, 1, 1), limit=False, first=None
):
    """Draws of the block from its prior, in plain numpy: their likelihoods, and two statistics.

    It fills `first` with the first sample's first score.
    """
    weights, top, reach = np.zeros((3, len(counts)))
    variance = np.broadcast_to(variance.T, (3, len(counts))).T
    for count, mean in MEANS.items():
        here, candidate = counts == count, subspace.candidates[count]
        vertices = rng.normal(mean, 1, (here.sum(), *mean.shape))
        if limit:
            centre = mean[:, 0]
            vertices[..., 0] = stats.truncnorm.rvs(
                -1 - centre, 99, centre, 1, vertices.shape[:2], random_state=rng
            )
        alpha = concentration[here, None, None] * np.array(tilts)[:count]
        scores = rng.gamma(alpha * np.ones((3, 1))) + 1e-300
        scores /= scores.sum(axis=2, keepdims=True)
        fitted = np.zeros((here.sum(), 3, 2))
        fitted[..., : count - 1] = scores @ vertices
        noise = variance[here]
        along = noise[..., None] * np.where(np.arange(2) < count - 1, candidate.inflation, 1)
        log = stats.norm.logpdf(OBSERVED[:, :2], fitted, np.sqrt(along)).sum(axis=(1, 2))
        log += stats.chi2.logpdf(OBSERVED[:, 2], N_GENES - 2, scale=noise).sum(axis=1)
        weights[here], top[here] = np.exp(log), scores[:, 0].max(axis=1)
        if first is not None:
            first[here] = scores[:, 0, 0]
        reach[here] = np.linalg.norm(vertices, axis=2).max(axis=1)
    return weights, top, reach


def block_statistics(draws):
    return draws["scores"][:, 0].max(axis=1), np.linalg.norm(draws["vertices"], axis=2).max(axis=1)


def test_a_likelihood_on_the_scores_matches_importance_sampling_across_counts():
    rng, size, subspace = np.random.default_rng(1), 300_000, tiny_subspace()
    with pm.Model() as model:
        mix(subspace, pm.DiscreteUniform("n_factors", 2, 3), 0.4)
        pm.Normal("measured", model["scores"][0, 0], 0.08, observed=0.25)
    draws, counts = run(model, 1500, sweeps=1, pilot_sweeps=150), rng.integers(2, 4, size)
    first = np.zeros(size)
    weights, *block = brute_force(
        rng, subspace, counts, np.full(size, 0.4), np.ones(size), first=first
    )
    ours = draws["n_factors"], draws["scores"][:, 0, 0], *block_statistics(draws)
    assert_same_means(ours, (counts, first, *block), weights * stats.norm.pdf(0.25, first, 0.08))


def test_without_the_likelihood_the_chain_returns_the_prior_of_the_count():
    prior = np.array([0, 0, 0.2, 0.5, 0.3])
    priors = [candidate.prior for candidate in calibration.fixed_subspace().candidates.values()]
    subspace = nb.Subspace.fixed(2, N_GENES, priors)
    with pm.Model() as model:
        mix(subspace, pm.Categorical("n_factors", prior), 1e8, observed=subspace.observed)
    counts = run(model, 7000, sweeps=1, jumps=3)["n_factors"]
    for count in (2, 3, 4):
        error = monte_carlo_error(counts == count)
        assert abs((counts == count).mean() - prior[count]) < 4 * error < 0.07


def test_the_paper_model_matches_brute_force_evidence():
    rng, size = np.random.default_rng(1), 300_000
    subspace = tiny_subspace(limit=True)
    with pm.Model() as model:
        mix(subspace, pm.DiscreteUniform("n_factors", 2, 3), pm.InverseGamma("variance", 3, 0.6))
    draws = run(model, 3000)
    counts, variance = rng.integers(2, 4, size), 0.6 / rng.gamma(3, size=size)
    weights, *block = brute_force(rng, subspace, counts, variance, np.ones(size), limit=True)
    ours = draws["n_factors"], draws["variance_log__"], *block_statistics(draws)
    assert_same_means(ours, (counts, np.log(variance), *block), weights)


def test_own_priors_hyperpriors_and_potentials_match_importance_sampling():
    rng, size = np.random.default_rng(1), 300_000
    subspace = tiny_subspace()
    subspace.candidates[3] = replace(subspace.candidates[3], inflation=1.5)
    with pm.Model() as model:
        chance = pm.Beta("chance", 2, 4)
        count = pm.Categorical("n_factors", pt.stack([0, 0, 1 - chance, chance]), initval=2)
        sigma = pm.LogNormal("sigma", pm.Normal("typical", -0.3, 0.2), 0.15)
        concentration = pm.Gamma("concentration", 4, 4)
        pm.Potential("belief", 1.5 * count - 2 * concentration * sigma * (count - 1))
        mix(subspace, count, sigma**2, concentration * np.array([[1.5, 0.7, 1]]))
    draws = run(model, 4000)

    chance, typical = rng.beta(2, 4, size), rng.normal(-0.3, 0.2, size)
    counts, sigma = 2 + (rng.random(size) < chance), rng.lognormal(typical, 0.15)
    concentration = rng.gamma(4, 1 / 4, size)
    weights, *block = brute_force(rng, subspace, counts, sigma**2, concentration, (1.5, 0.7, 1))
    belief = np.exp(1.5 * counts - 2 * concentration * sigma * (counts - 1))
    names = "n_factors", "chance_logodds__", "typical", "sigma_log__", "concentration_log__"
    ours = *(draws[name] for name in names), *block_statistics(draws)
    logs = np.log([chance / (1 - chance), sigma, concentration])
    prior_draws = counts, logs[0], typical, *logs[1:], *block
    assert_same_means(ours, prior_draws, weights * belief)
    with pytest.raises(AssertionError):
        assert_same_means(ours, prior_draws, weights)


def test_noise_of_each_sample_works_beside_another_step_in_pm_sample():
    rng, size = np.random.default_rng(1), 300_000
    subspace = tiny_subspace()
    with pm.Model() as model:
        effect = pm.Normal("effect", -1, 0.7, shape=2)
        mix(subspace, pm.DiscreteUniform("n_factors", 2, 3), pt.exp(effect[[0, 0, 1]]))
        steps = [nb.ReversibleJump(sweeps=2, pilot_sweeps=300), pm.Slice([effect])]
        idata = pm.sample(
            2000,
            tune=100,
            chains=1,
            step=steps,
            random_seed=0,
            quiet=True,
            compute_convergence_checks=False,
        )
    draws = {name: array.to_numpy()[0] for name, array in idata.posterior.data_vars.items()}
    counts, effect = rng.integers(2, 4, size), rng.normal(-1, 0.7, (size, 2))
    weights, *block = brute_force(
        rng, subspace, counts, np.exp(effect[:, [0, 0, 1]]), np.ones(size)
    )
    ours = draws["n_factors"], *draws["effect"].T, *block_statistics(draws)
    assert_same_means(ours, (counts, *effect.T, *block), weights)
    assert model.compile_logp(mode="FAST_COMPILE")(model.initial_point()) > -np.inf


@pytest.mark.parametrize("robust", [False, True])
def test_geweke_at_a_fixed_count(robust):
    """Sweeps and fresh data, taken in turn, must leave the prior as it is."""
    rng, subspace = np.random.default_rng(0), tiny_subspace(n_samples=5, limit=True)
    with pm.Model() as model:
        concentration = pm.LogNormal("concentration", 0, 0.6) if robust else 1.0
        data = pm.Data("data", subspace.observed)
        mix(subspace, 3, pm.LogNormal("variance", -1, 0.5), concentration, data)
    step = nb.ReversibleJump(model=model, sweeps=2, jumps=0, pilot_sweeps=100)
    step.setup_chain(rng, 0, 0)
    point, points = model.initial_point(), []
    for _ in range(6000):
        point, _ = step.step(point)
        variance = np.full(5, np.exp(point["variance_log__"]))
        data.set_value(
            model["y"].owner.op.draw(rng, 3, point["vertices"], point["scores"], variance)
        )
        step.sampler.read_data()
        points.append(point)
    draws = {name: np.array([p[name] for p in points]) for name in point}
    values = pm.draw(model.free_RVs, 4000, random_seed=rng, mode="FAST_COMPILE")
    prior = {
        model.rvs_to_values[rv].name: np.log(value) if rv.ndim == 0 else value
        for rv, value in zip(model.free_RVs, values, strict=True)
    }
    for name in draws:
        for power in (1, 2):
            ours, theirs = (
                d[name].reshape(len(d[name]), -1)[:, 0] ** power for d in (draws, prior)
            )
            error = np.hypot(monte_carlo_error(ours), stats.sem(theirs))
            assert abs(ours.mean() - theirs.mean()) < 4 * error < 0.3 * theirs.std(), (name, power)


@pytest.mark.parametrize("model", ["paper", "robust"])
def test_the_step_and_the_model_have_one_density(model):
    frame, _ = nb.simulate_mixtures(200, 20, 3, n_pure=2, random_seed=0)
    subspace = nb.project(nb.as_expression(frame, "linear"), model=model, max_factors=4)
    with pm.Model() as written:
        count = pm.DiscreteUniform("n_factors", subspace.min_factors, 4)
        alpha = pm.Gamma("alpha", 4, 2) * np.array([2, 1, 1, 3])
        mix(subspace, count, pm.HalfNormal("variance", 0.1), alpha, observed=subspace.observed)
    step = nb.ReversibleJump(model=written, pilot_sweeps=30)
    target, logp = step.sampler.target, written.compile_logp(mode="FAST_COMPILE")
    states = [tuning.state for tuning in step.sampler.tunings.values()]
    gaps = [logp(target.pack(state)) - target.density(state) for state in states]
    assert len(gaps) == len(subspace.candidates) and np.ptp(gaps) < 1e-6
    assert step.updates["n_factors"] == "reversible jump"


@pytest.mark.parametrize("bug", [None, pytest.param("labellings", marks=pytest.mark.slow)])
def test_calibration_passes_unless_a_bug_is_planted(bug):
    assert passes(calibration.ranks(130, thin=2, bug=bug)) == (bug is None)


@pytest.mark.parametrize("prior", ["Scores", "Dirichlet"])
def test_a_dirichlet_vector_and_likelihoods_on_the_block_match_importance_sampling(prior):
    """One sample's share was measured, another is an outcome's predictor, and a vertex is known."""
    rng, size, alpha = np.random.default_rng(1), 400_000, np.array([3.0, 1.5, 0.8])
    subspace = nb.Subspace.fixed(3, N_GENES, [normal_prior(MEANS[3], 1.0)])
    with pm.Model() as model:
        vertices = nb.Vertices("vertices", subspace, 3)
        if prior == "Scores":
            scores = nb.Scores("scores", subspace, 3, alpha[None])
        else:
            scores = pm.Dirichlet("scores", alpha, shape=(3, 3))
        nb.LinearMixture("y", subspace, 3, vertices, scores, 0.4, observed=OBSERVED)
        pm.Normal("measured", scores[0, 1], 0.15, observed=0.6)
        pm.Potential("belief", -((vertices[2, 0] - 1) ** 2) + 2 * scores[1, 2])
    step = nb.ReversibleJump(model=model, sweeps=1, jumps=1, pilot_sweeps=100)
    states = [step.sampler.unpack(point) for point in chain(step, model, 2500)]

    def statistics(vertices, scores):
        return (
            vertices[:, 2, 0],
            vertices[:, 1, 1],
            scores[:, 0, 1],
            scores[:, 1, 2],
            scores[:, 2, 0],
        )

    vertices, scores = rng.normal(MEANS[3], 1, (size, 3, 2)), rng.dirichlet(alpha, (size, 3))
    plain = stats.norm.pdf(OBSERVED[:, :2], scores @ vertices, 0.4**0.5).prod(axis=(1, 2))
    own = stats.norm.pdf(0.6, scores[:, 0, 1], 0.15)
    own *= np.exp(-((vertices[:, 2, 0] - 1) ** 2) + 2 * scores[:, 1, 2])
    ours = statistics(np.array([s.vertices for s in states]), np.array([s.scores for s in states]))
    assert_same_means(ours, statistics(vertices, scores), plain * own)
    with pytest.raises(AssertionError):
        assert_same_means(ours, statistics(vertices, scores), plain)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (lambda: pm.Poisson("n_factors", 1.2), stats.poisson(1.2)),
        (lambda: pm.DiscreteUniform("n_factors", 0, 12), stats.randint(0, 13)),
    ],
)
def test_a_prior_on_the_count_is_cut_to_what_the_subspace_allows(prior, law):
    subspace = tiny_subspace(n_samples=2)
    with pm.Model():
        count = prior()
        pm.Potential("occam", pt.as_tensor(subspace.occam)[count])
        mix(subspace, count, 1e8, observed=subspace.observed)
        step = nb.ReversibleJump(sweeps=1, pilot_sweeps=100)
        idata = nb.sample(1200, tune=20, chains=1, step=step, random_seed=0, progressbar=False)
    three = idata["posterior"]["n_factors"].to_numpy()[0] == 3
    assert (
        abs(three.mean() - law.pmf(3) / law.pmf([2, 3]).sum()) < 4 * monte_carlo_error(three) < 0.15
    )


def test_a_deterministic_of_the_scores_is_computed_from_the_relabelled_draws():
    subspace = tiny_subspace()
    with pm.Model() as model:
        mix(subspace, 3, 0.05)
        pm.Deterministic("first", model["scores"][0, 0])
        step = nb.ReversibleJump(pilot_sweeps=50)
        idata = nb.sample(100, tune=0, chains=1, step=step, random_seed=0, progressbar=False)
    posterior = idata["posterior"]
    np.testing.assert_array_equal(posterior["first"], posterior["scores"][..., 0, 0])
    assert (np.diff(posterior["scores"].mean(posterior["scores"].dims[:3])) < 0).all()


def _mixture_of(subspace, vertices=None, scores=None, variance=1.0, name="y", observed=OBSERVED):
    vertices = nb.Vertices(f"{name}_vertices", subspace, 3) if vertices is None else vertices
    scores = nb.Scores(f"{name}_scores", subspace, 3) if scores is None else scores
    nb.LinearMixture(name, subspace, 3, vertices, scores, variance, observed=observed)


def _noise_from_scores(subspace):
    scores = nb.Scores("shares", subspace, 3)
    _mixture_of(subspace, scores=scores, variance=scores[:, 0])


REFUSALS = {
    "Dirichlet 'own' must be": lambda s: _mixture_of(
        s, scores=pm.Dirichlet("own", np.ones((2, 3)))
    ),
    "is R, which is not one whole": lambda s: mix(s, pm.Uniform("R", 2, 3), 1.0),
    "noise.*'shares'": _noise_from_scores,
    "own.*nb.Scores": lambda s: _mixture_of(s, scores=pm.Beta("own", 1, 1, shape=(3, 3))),
    "own.*nb.Vertices": lambda s: _mixture_of(s, vertices=pm.Normal("own", shape=(3, 2))),
    "computed from.*extra": lambda s: mix(s, 2 + pm.Bernoulli("extra", 0.5), 1.0),
    "'two' has another number": lambda s: _mixture_of(s, scores=nb.Scores("two", s, 2)),
    "'far' and 'y'": lambda s: _mixture_of(s, scores=nb.Scores("far", tiny_subspace(), 3)),
    "one LinearMixture.*first": lambda s: [_mixture_of(s, name=n) for n in ("first", "second")],
    "with observed data": lambda s: _mixture_of(s, observed=None),
    "7 factors": lambda s: mix(s, 7, 1.0),
    "no probability": lambda s: mix(s, pm.DiscreteUniform("n_factors", 5, 6), 1.0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_variable(message):
    with pm.Model(), pytest.raises(nb.UnsupportedModelError, match=message):
        REFUSALS[message](tiny_subspace())
        nb.ReversibleJump()


def test_a_vector_is_not_taken_into_the_step():
    with pm.Model(), pytest.raises(nb.UnsupportedModelError, match="each.*NUTS"):
        each = pm.HalfNormal("each", shape=3)
        mix(tiny_subspace(), 3, each)
        nb.ReversibleJump([each])
