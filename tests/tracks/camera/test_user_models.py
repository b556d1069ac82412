"""Models as PyMC users write them are sampled, and reported, as written."""

import json
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import nobias_ppl as nb
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from tests.tracks.small import Z_LIMIT, random_walks, weighted_mean, z_score

TRACKS = random_walks([3, 3], scales=(0.6, 1.4))
RUN = {"chains": 1, "random_seed": 0, "progressbar": False}
CAMERA = {"localization_error": 0.02, "exposure": 0.04}


def hdp(stickiness=5, n_states=None, length=2, **options):
    weights = nb.StateWeights("weights", 4, length, n_states, **options)
    return {
        "initial": nb.InitialStates("initial", weights, 3),
        "transition": nb.StickyTransitions("transition", weights, 3, stickiness),
    }


def two_states(**options):
    return nb.simulate_tracks(**{"D": (0.02, 0.8), "n_tracks": 150, "random_seed": 1} | options)


def assert_near(draws, truth):
    assert (
        abs(draws.mean(("chain", "draw")) - truth) < Z_LIMIT * draws.std(("chain", "draw"))
    ).all()


def test_priors_potentials_and_a_hyperprior_each_move_the_answer_to_the_right_place():
    """The reference is importance sampling, from priors written again in NumPy."""
    with pm.Model():
        n_states = pm.Poisson("n_states", 5)  # Only 1 and 2 have room.
        centre = pm.Normal("centre", 1, 1)
        D = pm.LogNormal("D", centre, 0.8, shape=2)
        rows = hdp([0.5, 12], n_states)
        pm.Potential("belief", -1.5 * n_states + 3 * rows["initial"][0] * (n_states - 1))
        error = pm.Uniform("error", 0.25, 0.45)
        nb.CameraTracks("steps", TRACKS, D=D, localization_error=error, exposure=0.4, **rows)
        idata = nb.sample(1500, tune=100, **RUN)
    updates = json.loads(idata.attrs["updates"])
    assert updates["centre"] == "NUTS" and "Hamiltonian" in updates["D"]
    links = nb.CameraTracks.links_of(TRACKS)
    data = PackedCamera(links, links.displacement, (2,))

    def reference(dropped, n=10_000):
        rng = np.random.default_rng(1)
        counts, centre = rng.integers(1, 3, n), 1 + rng.normal(size=n) * (dropped != "hyperprior")
        D = rng.lognormal(centre[:, None], 0.8, (n, 2))
        error = np.abs(rng.normal(0, 0.1, n)) if dropped == "prior" else rng.uniform(0.25, 0.45, n)
        weight, kappa = rng.beta(2, 2, (n, 1)), (12, 0.5) if dropped == "stickiness" else (0.5, 12)
        first = rng.beta(3 * weight + [0, kappa[0], 0], 3 * (1 - weight) + [0, 0, kappa[1]])
        first[counts == 1] = 1
        rows, weights = np.stack([first, 1 - first], axis=-1), stats.poisson(5).logpmf(counts)
        for i, k in enumerate(counts):
            named = {
                "initial": rows[i, 0, :k],
                "transition": rows[i, 1 : k + 1, :k],
                "D": D[i, :k, None],
            }
            named |= {"localization_error": error[i], "exposure": 0.4}
            weights[i] += data.total(Value(k, data.layout(k).pack(named)))
        weights += (3 * first[:, 0] * (counts - 1) - 1.5 * counts) * (dropped != "potential")
        values = {"n_states": counts, "centre": centre, "error": error, "D": np.log(D).mean(axis=1)}
        return values | {"initial": first[:, 0], "transition": first[:, 1]}, weights

    posterior = idata["posterior"]
    found = {name: posterior[name] for name in ("n_states", "centre", "error")}
    found |= {"D": np.log(posterior["D"].data).mean(axis=-1)}
    found |= {
        "initial": posterior["initial"][..., 0],
        "transition": posterior["transition"][..., 0, 0],
    }
    for dropped in (None, "prior", "potential", "hyperprior", "stickiness"):
        values, log_weights = reference(dropped)
        worst = max(abs(z_score(found[k], *weighted_mean(values[k], log_weights))) for k in found)
        assert (worst < Z_LIMIT) == (dropped is None), dropped


def test_a_modelers_msd_has_the_posterior_of_quadrature_under_plain_pm_sample():
    tracks = nb.simulate_tracks([0.3], exponent=[0.6], n_tracks=20, exposure=0, random_seed=1)[0]
    with pm.Model():
        K, exponent = pm.LogNormal("K", shape=1), pm.Uniform("exponent", 0.1, 1.9, shape=1)
        nb.CameraTracks(
            "steps",
            tracks,
            initial=[1.0],
            transition=[[1.0]],
            msd=lambda t: 2 * K[:, None] * t ** exponent[:, None],
            localization_error=0.02,
            exposure=0,
        )
        idata = pm.sample(500, tune=50, chains=1, random_seed=0, quiet=True)
    assert idata["sample_stats"]["diverging"].dtype == bool
    assert np.isfinite(idata["sample_stats"]["energy"]).all()
    assert nb.summarize(idata)["motion"].tolist() == ["custom"]

    links = np.diff(tracks.positions.reshape(20, 11, 2), axis=1).transpose(0, 2, 1).reshape(-1, 10)
    log_K, alpha = (x.ravel() for x in np.mgrid[-2.6:0.4:50j, 0.2:1.1:40j])
    log_density = -(log_K**2) / 2
    for index, (size, power) in enumerate(zip(np.exp(log_K), alpha, strict=True)):
        points = 0.02**2 * np.eye(11) - linalg.toeplitz(size * (0.04 * np.arange(11)) ** power)
        law = stats.multivariate_normal(cov=np.diff(np.diff(points, axis=0), axis=1))
        log_density[index] += law.logpdf(links).sum()
    for draws, grid in (
        (np.log(idata["posterior"]["K"]), log_K),
        (idata["posterior"]["exponent"], alpha),
    ):
        for power in (1, 2):
            wanted = weighted_mean(grid**power, log_density)[0]
            assert abs(z_score(draws[..., 0] ** power, wanted)) < Z_LIMIT


def test_exchangeable_components_are_sorted_with_what_is_derived_from_them():
    with pm.Model():
        D = pm.LogNormal("D", -2, 2, shape=3)
        pm.Deterministic("D_slow", D[0])
        nb.CameraTracks(
            "steps", two_states()[0], D=D, **CAMERA, **hdp(20, nb.StateCount("n", 3, 3), 3)
        )
        posterior = nb.sample(60, **RUN)["posterior"]
    np.testing.assert_allclose(posterior["D_slow"], posterior["D"][..., 0])
    assert posterior["D_slow"].max() < 0.05


def test_named_states_are_not_swapped_against_a_potential():
    with pm.Model(coords={"name": ["free", "bound"]}):
        D = pm.LogNormal("D", -2, 2, dims="name")
        pm.Potential("is_bound", -1e3 * pt.maximum(D[1] - 0.3, 0))
        nb.CameraTracks("steps", two_states()[0], D=D, **CAMERA, **hdp(20, dims="name"))
        idata = nb.sample(60, **RUN)
    assert_near(idata["posterior"]["D"], np.array([0.8, 0.02]))
    assert nb.summarize(idata)["D"].is_monotonic_increasing


def test_cameras_with_different_frame_intervals_share_D_and_rates_and_get_their_own_tables():
    with pm.Model():
        D, rate = pm.LogNormal("D", [-3, 0], 1), pm.LogNormal("rate", 1, 1)
        for name, interval in {"fast": 0.01, "slow": 0.04}.items():
            tracks = two_states(D=(0.02, 1), rates=[[0, 3], [3, 0]], frame_interval=interval)[0]
            moved = -pt.expm1(-2 * rate * interval) / 2
            transition = np.eye(2) + moved * np.array([[-1, 1], [1, -1]])
            parts = {"initial": [0.5, 0.5], "transition": transition, "exposure": interval}
            nb.CameraTracks(name, tracks, D=D, localization_error=0.02, **parts)
        idata = nb.sample(100, **RUN)
    assert_near(idata["posterior"]["rate"], 3)
    posterior = idata["posterior"].to_dataset().mean(("chain", "draw"))
    for name in (None, "fast", "slow"):
        table = nb.summarize(idata, name)
        np.testing.assert_allclose(table["D"], posterior["D"])
        np.testing.assert_allclose(1 / table["dwell_time"], float(posterior["rate"]), rtol=1e-6)
    assert len(nb.step_table(idata, "fast")) == 1500
    assert set(idata["log_likelihood"]) == {"fast", "slow"}


@pytest.mark.parametrize("camera", [{"exposure": 0}, {"on_boundary": 1}])
def test_a_matrix_for_each_point_is_the_two_likelihoods_that_it_joins(camera):
    """Exactly, unless a switch can fall in the first exposure, which reads the mean matrix."""
    tracks = two_states(n_tracks=8, missing=0.2)[0]
    matrices = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.0, 1.0]]])
    initials, group = np.array([[0.2, 0.8], [0.7, 0.3]]), np.arange(8) % 2

    def terms(initial, transition):
        parts = {"initial": initial, "transition": transition, "D": [0.02, 0.8]}
        links = nb.CameraTracks.links_of(tracks)
        return pm.logp(
            nb.CameraTracks.dist(links, **parts, **CAMERA | camera), links.displacement
        ).eval(mode="FAST_COMPILE")

    found = terms(initials[group], matrices[group[tracks.track_of_point]])
    np.testing.assert_allclose(
        found, np.choose(group, [*map(terms, initials, matrices)]), atol=1e-3
    )


def test_a_forbidden_switch_and_an_error_for_each_state_under_a_given_step():
    rates = [[0, 3, 0], [3, 0, 3], [0, 3, 0]]
    tracks = replace(two_states(D=(0.01, 0.2, 4), rates=rates, n_tracks=400)[0])
    with pm.Model():
        rate = pm.LogNormal("rate", 1, 1)
        generator = rate * (np.array(rates) / 3 - np.diag([1, 2, 1]))
        nb.CameraTracks(
            "steps",
            tracks,
            initial=np.ones(3) / 3,
            transition=pt.linalg.expm(0.04 * generator),
            D=(D := pm.LogNormal("D", np.log([0.01, 0.2, 4]), 1)),
            localization_error=(error := pm.LogNormal("error", np.log(0.02), 0.3, shape=3)),
            exposure=0.04,
        )
        assert [value.name for value in nb.CameraStep([D, error]).vars] == [
            "D_log__",
            "error_log__",
        ]
        idata = nb.sample(100, **RUN)
    assert_near(idata["posterior"]["rate"], 3)
    assert_near(idata["states"]["state_localization_error"], 0.02)
    assert float(idata["states"]["rate"][..., 0, 2].max()) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("named", [False, True])
def test_only_a_named_run_may_be_fainter_than_a_tenth_of_a_step(named):
    tracks = nb.simulate_tracks([0.1], n_tracks=5, random_seed=1)[0]
    states = [{"motion": "directed", "D": 0.1, "speed": 0.02}] if named else None
    model = nb.camera_model(tracks, motion="directed", max_states=1, states=states)
    logp, point = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE"), model.initial_point()
    faint, least, clear = (logp(point | {"run_steps_log__": np.log([x])}) for x in (0.01, 0.1, 0.3))
    assert (abs(faint - least) > 1e-4) == named and abs(clear - least) > 1e-4
