"""The camera filter against dense Gaussians, enumeration, quadrature and differences."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import integrate, special, stats

from nobias_ppl.tracks.camera.kernels.memory_modes import NODES
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from nobias_ppl.tracks.camera.parameters import NO_RADIUS
from nobias_ppl.tracks.camera.track_ends import TrackEnds
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.motion import CUSTOM, MOTIONS, Motion, confined
from tests.tracks.small import Z_LIMIT, tracks_from

INTERVAL = 0.5


def packed(tracks, groups=None, nodes=0, ends=False):
    links = Links.from_tracks(tracks, max_span=11)
    found = TrackEnds.of(links) if ends else None
    return PackedCamera(links, links.displacement, groups or (tracks.dims,), nodes, found)


def value_of(data, states=1, factors=None, **named):
    named = {"initial": 1, "transition": 1} | named
    return Value(states, data.layout(states).pack(named), factors)


def disc(t, D, radius):
    roots = special.jnp_zeros(1, 400)
    modes = np.exp(-np.multiply.outer(t, roots**2) * D / radius**2)
    return radius**2 / 2 * (1 - modes @ (8 / (roots**2 * (roots**2 - 1))))


CURVES = {
    "brownian": ({"D": 0.7}, lambda t: 1.4 * t),
    "subdiffusive": ({"kind": 1, "D": 1, "exponent": 0.4}, lambda t: (t / INTERVAL) ** 0.4),
    "superdiffusive": ({"kind": 1, "D": 1, "exponent": 1.6}, lambda t: (t / INTERVAL) ** 1.6),
    "tight corral": ({"kind": 2, "D": 1, "radius": 1}, lambda t: disc(t, 1, 1)),
    "wide corral": ({"kind": 2, "D": 1, "radius": 3}, lambda t: disc(t, 1, 3)),
    "directed": ({"kind": 3, "D": 0.5, "speed": 5}, lambda t: t + 12.5 * t**2),
    "custom": ({"kind": CUSTOM, "D": 1}, lambda t: 0.3 * t + 2 * -np.expm1(-t / 2)),
}


def dense_covariance(curve, frames, exposure, errors):
    """Of the links along one axis, by integrating the curve over both exposures."""

    nodes, weights = np.polynomial.legendre.leggauss(40)
    u, lags = (nodes + 1) / 2, INTERVAL * np.arange(frames.max() + 1)[:, None]
    table = (curve(abs(lags + u * exposure)) + curve(abs(lags - u * exposure))) @ (
        weights * (1 - u) / 2
    )
    points = np.diag(errors**2) - table[abs(frames[:, None] - frames)] / 2
    return np.diff(np.diff(points, axis=0), axis=1)


@pytest.mark.parametrize("exposure", [0, 0.3, 0.5])
@pytest.mark.parametrize("name", CURVES)
def test_one_state_is_the_dense_gaussian_with_gaps_and_errors(name, exposure):
    rng, (named, curve) = np.random.default_rng(0), CURVES[name]
    frames = np.delete(np.arange(70), [5, 20, 21, 22, 41])
    errors = rng.uniform(0.1, 0.4, len(frames))
    covariance = dense_covariance(curve, frames, exposure, errors)
    law = stats.multivariate_normal(cov=covariance)
    links = law.rvs((20, 2), random_state=rng)
    paths = [np.vstack([[0, 0], steps.T.cumsum(axis=0)]) for steps in links]
    tracks = tracks_from(paths, [frames] * 20, errors=np.tile(errors[:, None], (20, 2)))
    data = packed(tracks, nodes=len(NODES) * (name == "custom"))
    if name == "custom":
        named = named | {"msd": curve(np.array([h * INTERVAL + u * exposure for h, u in NODES]))}
    typical = np.median(np.append(errors[1:], errors[:-1]))
    found = data.by_piece(value_of(data, **named, exposure=exposure, localization_error=typical))
    # A few modes stand for the curve, but Brownian and directed motion need no more.
    exact = name in ("brownian", "directed")
    wanted = law.logpdf(links).sum(axis=1)
    np.testing.assert_allclose(found, wanted, atol=0.005 if exact else 0.4)
    assert abs(np.mean(found - wanted)) < 0.001 * len(covariance)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_a_corral_starts_free_and_ends_uniform(dims):
    motion = Motion(D=0.3, exponent=1, radius=2, speed=0)
    assert confined(1e-7, motion, 1, dims) == pytest.approx(2 * 0.3 * 1e-7, rel=1e-3)
    assert confined(1e4, motion, 1, dims) == pytest.approx(2 * 2**2 / (dims + 2))


def test_axes_have_their_own_D_and_noise():
    rng, frames = np.random.default_rng(0), np.arange(12)
    path, D, errors = rng.normal(size=(12, 3)).cumsum(axis=0), [0.5, 0.5, 2], [0.2, 0.2, 0.6]
    data = packed(tracks_from([path]), (2, 1))
    wanted = sum(
        stats.multivariate_normal(
            cov=dense_covariance(lambda t, d=d: 2 * d * t, frames, 0.4, np.full(12, error))
        ).logpdf(np.diff(axis))
        for axis, d, error in zip(path.T, D, errors, strict=True)
    )
    found = data.total(value_of(data, D=D, localization_error=errors, exposure=0.4))
    assert found == pytest.approx(wanted, abs=1e-3)


def switching_covariance(D_of_time, n_links, exposure, error):
    """Of the links, where time runs in frames from the start of the first exposure."""
    times = (np.arange(600 * (n_links + 1)) + 0.5) / 600
    reached = np.clip(
        (np.arange(n_links + 1)[:, None] + exposure - times) / (exposure + 1e-9), 0, 1
    )
    points = reached * 2 * D_of_time(times) * INTERVAL / 600 @ reached.T
    return np.diff(np.diff(points + error**2 * np.eye(n_links + 1), axis=0), axis=1)


@pytest.mark.parametrize(("exposure", "on_boundary"), [(0, 1), (1, 1), (1, 0), (0.4, 0)])
def test_two_states_are_near_the_sum_over_paths_and_switch_times(exposure, on_boundary):
    """The chain is stationary, and the first exposure may hold a switch like any other."""
    D, initial, transition = np.array([0.03, 3]), [2 / 3, 1 / 3], np.array([[0.9, 0.1], [0.2, 0.8]])
    moments = [1 - exposure] if on_boundary else (np.arange(6) + 0.5) / 6
    paths = []
    for states in map(np.array, product(range(2), repeat=5)):
        changes = np.flatnonzero(np.diff(states))
        chance = initial[states[0]] * transition[states[:-1], states[1:]].prod()
        for times in product(moments, repeat=len(changes)):
            edges = changes - 1 + exposure + np.array(times)
            visited = states[np.append(0, changes + 1)]
            covariance = switching_covariance(
                lambda t, e=edges, v=visited: D[v[np.searchsorted(e, t)]], 3, exposure, 0.1
            )
            paths.append((chance / len(moments) ** len(changes), covariance))
    rng, chances = np.random.default_rng(0), np.array([chance for chance, _ in paths])
    roots = np.linalg.cholesky([covariance for _, covariance in paths])
    links = roots[rng.choice(len(paths), 2000, p=chances)] @ rng.normal(size=(2000, 3, 2))
    wanted = special.logsumexp(
        [stats.multivariate_normal(cov=c).logpdf(links.mT).sum(axis=1) for _, c in paths],
        b=chances[:, None],
        axis=0,
    )
    data = packed(tracks_from([np.vstack([[0, 0], x.cumsum(axis=0)]) for x in links]))
    named = {"initial": initial, "transition": transition, "D": D[:, None]}
    named |= {"exposure": exposure * INTERVAL, "on_boundary": on_boundary}
    found = data.by_piece(value_of(data, 2, **named, localization_error=0.1))
    assert abs(np.mean(wanted - found)) / 3 < 0.001
    assert np.std(wanted - found) < 0.05


@pytest.mark.parametrize("name", ["spread", "error_spread"])
def test_a_level_is_near_its_integral(name):
    rng, frames, levels = np.random.default_rng(0), np.arange(31), np.linspace(-4, 4, 81)

    def covariance(level):
        factor = np.exp(0.5 * level)
        D, error = (factor, 0.2) if name == "spread" else (0.05, factor)
        return switching_covariance(lambda t: D, 30, 0.5, error)

    links = np.array(
        [rng.multivariate_normal(frames[1:] * 0, covariance(x), 2) for x in rng.normal(size=200)]
    )
    table = [stats.multivariate_normal(cov=covariance(x)).logpdf(links).sum(axis=1) for x in levels]
    wanted = special.logsumexp(table, b=0.1 * stats.norm.pdf(levels)[:, None], axis=0)
    data = packed(tracks_from([np.vstack([[0, 0], x.T.cumsum(axis=0)]) for x in links]))
    named = {"exposure": 0.25, "D": 1, "localization_error": 0.2}
    named |= {} if name == "spread" else {"D": 0.05, "localization_error": 1}
    found = data.by_piece(value_of(data, **named, **{name: 0.5}))
    without = data.by_piece(value_of(data, **named))
    assert abs(np.mean(wanted - found)) < 0.1 * np.mean(wanted - without)


def test_a_filter_that_holds_nan_has_no_density():
    data = packed(tracks_from([np.random.default_rng(0).normal(size=(9, 2))]))
    assert data.total(value_of(data, D=1, localization_error=np.nan)) < -1e5


def test_a_stray_spot_is_bridged_like_a_gap():
    path = np.random.default_rng(0).normal(size=(9, 2)).cumsum(axis=0)
    spoilt, kept = path.copy(), np.arange(9) != 4
    spoilt[4] += 40
    named = {"D": 1, "localization_error": 0.3, "exposure": 0.4, "outlier_scale": 50}
    whole = packed(tracks_from([spoilt]))
    bridged = packed(tracks_from([path[kept]], [np.flatnonzero(kept)]))
    stray = np.log(1e-3) + stats.norm(0, 50).logpdf(spoilt[4] - spoilt[3]).sum()
    value = value_of(whole, **named, stray_share=1e-3)
    wanted = bridged.total(value_of(bridged, **named)) + stray + 7 * np.log1p(-1e-3)
    assert whole.total(value) == pytest.approx(wanted, abs=0.01)
    np.testing.assert_allclose(
        whole.probabilities(value)[:, 1], np.isin(range(8), (3, 4)), atol=0.01
    )


def test_track_lengths_are_geometric_in_a_slab_given_the_shortest():
    rng = np.random.default_rng(0)
    lengths = np.array([3, 3, 4, 7, 9])
    paths = [rng.normal(size=(n + 1, 2)).cumsum(axis=0) for n in lengths]
    tracks, named = tracks_from(paths), {"D": 1.0, "localization_error": 0.1}
    data, plain = packed(tracks, ends=True), packed(tracks)
    found = data.by_piece(value_of(data, **named, bleaching_rate=0.2, focal_depth=3))
    inside = integrate.quad(lambda z: (stats.norm.cdf(3 - z) - stats.norm.cdf(-z)) / 3, 0, 3)[0]
    survival = np.exp(-0.2 * INTERVAL) * inside
    # The longest track may have been cut.
    wanted = (lengths - 3) * np.log(survival) + (lengths < 9) * np.log1p(-survival)
    np.testing.assert_allclose(found - plain.by_piece(value_of(plain, **named)), wanted, atol=1e-3)


def test_early_losses_leave_a_distribution_of_lengths():
    lengths, named = np.arange(2, 90), {"D": 1.0, "localization_error": 0.1}
    tracks = tracks_from([np.random.default_rng(n).normal(size=(n + 1, 2)) for n in lengths])
    data, plain = packed(tracks, ends=True), packed(tracks)
    found = data.by_piece(value_of(data, **named, bleaching_rate=0.4, early_loss=2))
    chances = np.exp(found - plain.by_piece(value_of(plain, **named)))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    hazard = chances[:8] / chances[::-1].cumsum()[::-1][:8]
    np.testing.assert_allclose(np.diff(special.logit(hazard)), np.diff(2 / lengths[:8]), atol=2e-3)


def test_uneven_molecules_in_a_slab_are_near_the_integral_over_their_levels():
    """Fast molecules are lost sooner, so a track's length and its steps speak of one level."""
    rng, levels = np.random.default_rng(0), np.linspace(-4, 4, 81)

    def survival(level):
        x = 3 / np.sqrt(2 * np.exp(0.7 * level))
        return 0.95 * (special.erf(x) + np.expm1(-x * x) / (np.sqrt(np.pi) * x))

    own = rng.normal(size=3000)
    lengths = rng.geometric(1 - survival(own))
    steps = [rng.normal(0, np.exp(0.35 * z), (n, 2)) for z, n in zip(own, lengths, strict=True)]
    squares, n = np.array([(x**2).sum() for x in steps])[:, None], lengths[:, None]
    of_steps = -squares / 2 * np.exp(-0.7 * levels) - n * (0.7 * levels + np.log(2 * np.pi))
    of_length = (n - 1) * np.log(survival(levels)) + np.log1p(-survival(levels))
    wanted, *apart = (
        special.logsumexp(x, b=0.1 * stats.norm.pdf(levels), axis=1)[lengths < lengths.max()]
        for x in (of_steps + of_length, of_steps, of_length)
    )
    data = packed(tracks_from([np.vstack([[0, 0], x.cumsum(axis=0)]) for x in steps]), ends=True)
    named = {"D": 1, "spread": 0.7, "bleaching_rate": -np.log(0.95) / INTERVAL, "focal_depth": 3}
    found = data.by_piece(value_of(data, **named))[lengths < lengths.max()]
    assert abs(np.mean(wanted - found)) < 0.5 * np.mean(wanted - sum(apart))


def test_a_stray_spot_does_not_upset_the_memory_of_uneven_molecules():
    path = np.random.default_rng(0).normal(0, 0.1, (12, 2))
    spoilt = path + 8 * (np.arange(12) == 4)[:, None]
    named = {"kind": 1, "exponent": 0.3, "D": 0.01, "spread": 1.3, "localization_error": 0.07}
    named |= {"stray_share": 0.005, "outlier_scale": 5}

    def after_the_spot(path):
        data = packed(tracks_from([path, path[:6]]))
        return np.subtract(*data.by_piece(value_of(data, **named)))

    assert after_the_spot(spoilt) == pytest.approx(after_the_spot(path), abs=1.5)


def rich_case(groups, kinds, uneven, by_link=False):
    rng, dims, n = np.random.default_rng(1), sum(groups), len(kinds)
    frames = [np.flatnonzero(rng.random(k) > 0.15) + 3 * k % 7 for k in rng.integers(4, 25, 45)]
    tracks = tracks_from([rng.normal(size=(len(f), dims)).cumsum(axis=0) for f in frames], frames)
    errors = rng.uniform(0.5, 1.5, (len(tracks.frames), 1)) * np.ones(dims)
    data = packed(replace(tracks, errors=errors), groups, ends=not by_link)
    named = {
        "initial": rng.dirichlet(np.full(n, 5)),
        "transition": rng.dirichlet(np.ones(n), n) * 0.3 + 0.7 * np.eye(n),
        "kind": kinds,
        "D": np.repeat(rng.uniform(0.2, 2, (n, len(groups))), groups, axis=1),
        "localization_error": np.repeat(rng.uniform(0.2, 0.4, (n, len(groups))), groups, axis=1),
        "exponent": 0.6,
        "radius": 2,
        "speed": 2,
        "speed_spread": 0.3,
        "exposure": 0.3,
        "outlier_share": 0.02,
        "outlier_scale": 3,
        "crowding": 1.5,
        "clutter_share": 0.3,
        "stray_share": 0.03,
        "bleaching_rate": 0.1,
        "focal_depth": 8,
        "search_radius": 1.02 * np.linalg.norm(data.displacement, axis=1).max(),
    }
    if uneven:
        named |= {"spread": rng.uniform(0.3, 0.6, n), "error_spread": 0.3, "error_persistence": 0.8}
        named |= {"dimming": 0.7, "early_loss": 1.2, "exponent_spread": 0.2}
    factors = rng.uniform(0.5, 1.5, (data.n_links, n, n)) if by_link else None
    return data, value_of(data, n, factors, **named)


@pytest.mark.parametrize("groups", [(2,), (2, 1)])
@pytest.mark.parametrize(("uneven", "by_link"), [(False, True), (True, False)])
def test_the_gradient_is_that_of_differences(groups, uneven, by_link):
    data, value = rich_case(groups, range(len(MOTIONS)), uneven, by_link)
    rng, places = np.random.default_rng(2), data.layout(value.states).places
    weights = rng.uniform(0.5, 1.5, data.n_pieces)
    gradient = data.weighted_gradient(value, weights)

    def slope(vector, factors=None):
        moved = (
            Value(
                value.states,
                value.vector + h * vector,
                value.factors if factors is None else value.factors + h * factors,
            )
            for h in (0.01, -0.01)
        )
        return weights @ np.subtract(*map(data.by_piece, moved)) / 0.02

    for name in places.keys() - {"kind", "on_boundary", "msd"}:
        direction = np.zeros(len(value.vector))
        direction[places[name]] = rng.uniform(0.3, 1, places[name].shape)
        direction *= value.vector
        assert gradient.vector @ direction == pytest.approx(
            slope(direction), rel=0.005, abs=0.02
        ), name
    if by_link:
        direction = rng.normal(size=value.factors.shape)
        wanted = slope(0 * value.vector, direction)
        assert (gradient.factors * direction).sum() == pytest.approx(wanted, rel=0.005, abs=0.02)


@pytest.mark.parametrize("groups", [(2,), (2, 1)])
@pytest.mark.parametrize("uneven", [False, True])
def test_simulated_links_follow_the_density(groups, uneven):
    """The score of a density has mean zero under it. Lengths are given, so no slab is on."""
    data, value = rich_case(groups, range(len(MOTIONS)), uneven)
    places, rng = data.layout(value.states).places, np.random.default_rng(3)
    value.vector[places["focal_depth"]] = value.vector[places["early_loss"]] = 0
    value.vector[places["search_radius"]] = NO_RADIUS
    names = ("D", "localization_error", "exposure", "exponent", "radius", "speed", "spread")
    chosen = np.concatenate(
        [places[name].ravel() for name in (*names, "error_spread", "exponent_spread")]
    )
    scores = []
    for _ in range(300):
        drawn = data.observing(data.simulate(value, rng))
        scores.append(drawn.with_gradient(value)[1].vector[chosen])
    errors = np.std(scores, axis=0) / np.sqrt(len(scores))
    assert (abs(np.mean(scores, axis=0)) <= Z_LIMIT * errors).all()


def test_freak_steps_do_not_make_simulated_tracks_overflow():
    data = packed(tracks_from([np.random.default_rng(0).normal(size=(200, 2))] * 320))
    named = {"initial": 0.5, "transition": 0.4 + 0.2 * np.eye(2), "D": [[0.1], [1]], "spread": 2.5}
    value = value_of(data, 2, **named, error_spread=0.8, exponent_spread=0.7, localization_error=1)
    rng = np.random.default_rng(1)
    assert all(np.isfinite(data.simulate(value, rng)).all() for _ in range(10))


@pytest.mark.parametrize("ends", [False, True])
def test_a_link_within_a_search_radius_has_a_whole_density(ends):
    """Wrong links and fast steps are both cut. A step that is cut ends its track, if any do."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    lengths = 1 + nodes
    paths = [np.array([[0, 0], [r, 0]]) for r in lengths] + [np.eye(3, 2)]
    data = packed(tracks_from(paths), ends=ends)
    named = {"D": 1, "outlier_share": 0.2, "outlier_scale": 3, "bleaching_rate": 0.2}
    found = np.exp(data.by_piece(value_of(data, **named, search_radius=2)))[:-1]
    seen = np.exp(-0.2 * INTERVAL) * (0.2 + 0.8 * stats.rayleigh.cdf(2))
    assert weights @ (2 * np.pi * lengths * found) == pytest.approx(1 - seen * ends, rel=1e-3)
    assert data.total(value_of(data, **named)) > -np.inf
    assert not data.allows(value_of(data, **named, search_radius=1.9))


def test_clutter_and_crowding_give_the_sum_over_what_each_spot_is():
    """One state without noise or blur, so that only the kinds of spots are hidden."""
    rng = np.random.default_rng(0)
    lengths = zip(rng.exponential(40, 60).astype(int), rng.integers(2, 7, 60), strict=True)
    frames = [start + np.arange(n) for start, n in lengths]
    tracks = tracks_from([2 * rng.normal(size=(len(f), 2)).cumsum(axis=0) for f in frames], frames)
    links = Links.from_tracks(tracks)
    lit, share, clutter, power = np.exp(-0.4 * INTERVAL), 0.05, 0.4, 1.3
    odds = share / (1 - share) * (1 - clutter) * np.array([1, 1 / (1 - lit)])
    first, wrong = np.array([1 - clutter, clutter]), odds / (1 + odds)
    right, wrong = np.diag([(1 - wrong[0]) * lit, 0]), np.outer(wrong * lit, first)
    wanted, closes = [], TrackEnds.of(links).closes
    for start, end, closed in zip(links.starts, links.starts[1:], closes, strict=False):
        belief, total = first, -np.log(first @ (right + wrong).sum(axis=1))
        for step, crowding in zip(
            links.displacement[start:end], links.crowding[start:], strict=False
        ):
            crowded = wrong * np.exp(power * crowding)
            excess = belief @ (right + crowded).sum(axis=1) / (belief @ (right + wrong).sum(axis=1))
            own, wide = (stats.norm.pdf(step, 0, sd).prod() for sd in (1, 3))
            belief = belief @ (right * own + crowded * wide) / excess
        wanted.append(total + np.log(belief @ (1 - closed * (right + wrong).sum(axis=1))))
    named = {"D": 1, "outlier_share": share, "outlier_scale": 3, "bleaching_rate": 0.4}
    data = packed(tracks, ends=True)
    found = data.by_piece(value_of(data, **named, clutter_share=clutter, crowding=power))
    assert np.ptp(links.crowding) > 1
    np.testing.assert_allclose(found, wanted, atol=2e-3)


@pytest.mark.parametrize("exposure", [0, 1])
def test_runs_that_start_and_stop_are_near_the_sum_over_paths_and_switch_times(exposure):
    initial, transition = [0.5, 0.5], np.array([[0.9, 0.1], [0.1, 0.9]])
    times = (np.arange(3000) + 0.5) / 600 - 1
    reached = np.clip((np.arange(4)[:, None] + exposure - times) / (exposure + 1e-9), 0, 1)
    shares, paths = np.diff(reached, axis=0) / 600, []
    still = switching_covariance(lambda t: 0.3, 3, exposure, 0.1)
    for states in map(np.array, product(range(2), repeat=5)):
        changes = np.flatnonzero(np.diff(states))
        chance = initial[states[0]] * transition[states[:-1], states[1:]].prod()
        for moments in product((np.arange(4) + 0.5) / 4, repeat=len(changes)):
            stay = np.searchsorted(changes - 1 + exposure + np.array(moments), times)
            running = np.flatnonzero(states[np.append(0, changes + 1)])
            runs = shares @ (stay[:, None] == running)
            paths.append((chance / 4 ** len(changes), still + 2 * runs @ runs.T))
    rng, chances = np.random.default_rng(0), np.array([chance for chance, _ in paths])
    roots = np.linalg.cholesky([covariance for _, covariance in paths])
    links = roots[rng.choice(len(paths), 3000, p=chances)] @ rng.normal(size=(3000, 3, 2))
    table = [stats.multivariate_normal(cov=c).logpdf(links.mT).sum(axis=1) for _, c in paths]
    wanted = special.logsumexp(table, b=chances[:, None], axis=0)
    data = packed(tracks_from([np.vstack([[0, 0], x.cumsum(axis=0)]) for x in links]))
    named = {"initial": initial, "transition": transition, "D": 0.3, "kind": [0, 3], "speed": 4}
    named |= {"exposure": exposure * INTERVAL, "localization_error": 0.1}
    assert abs(np.mean(wanted - data.by_piece(value_of(data, 2, **named)))) / 3 < 0.012


def test_runs_of_one_speed_are_nearer_the_integral_over_their_direction():
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 200, endpoint=False)
    runs = 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1)[..., None]
    law = stats.multivariate_normal(cov=switching_covariance(lambda t: 1, 15, 0.5, 0.4))
    links = runs[rng.integers(200, size=300)] + law.rvs((300, 2), rng)
    wanted = special.logsumexp([law.logpdf(links - x).sum(axis=1) for x in runs], 0, 1 / 200).sum()
    data = packed(tracks_from([np.vstack([[0, 0], x.T.cumsum(axis=0)]) for x in links]))
    named = {"kind": 3, "D": 1, "speed": 4, "exposure": 0.25, "localization_error": 0.4}
    normal, fixed = (data.total(value_of(data, **named, speed_spread=x)) for x in (1e3, 0))
    assert 0 < wanted - fixed < 0.4 * (wanted - normal)


def test_molecules_with_their_own_exponents_are_nearer_the_integral_over_them():
    rng, frames, exponents = np.random.default_rng(0), np.arange(61), np.linspace(0.25, 1.75, 31)
    prior = stats.norm(1, 0.25).pdf(exponents) / 20
    laws = [
        stats.multivariate_normal(
            cov=dense_covariance(lambda t, a=a: (t / INTERVAL) ** a, frames, 0, np.full(61, 0.1))
        )
        for a in exponents
    ]
    links = np.array([laws[k].rvs(2, rng) for k in rng.choice(31, 200, p=prior / prior.sum())])
    wanted = special.logsumexp([law.logpdf(links).sum(axis=1) for law in laws], 0, prior[:, None])
    data = packed(tracks_from([np.vstack([[0, 0], x.T.cumsum(axis=0)]) for x in links]))
    named = {"D": 1, "localization_error": 0.1}
    found = [data.total(value_of(data, **named, exponent_spread=x)) for x in (0, 0.15, 0.25, 0.4)]
    assert np.argmax(found) == 2
    assert wanted.sum() - found[2] < 0.25 * (wanted.sum() - found[0])
