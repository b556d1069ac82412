"""Splits, merges and jumps between modes keep the posterior, and cross between counts."""

import numpy as np
import pytest
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters, occupied
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, pack_steps
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations
from nobias_ppl.tracks.paper.kernels.split_merge import split_and_merge
from nobias_ppl.tracks.paper.likelihood import draw_path
from nobias_ppl.tracks.paper.sampler.crowded import Crowded
from nobias_ppl.tracks.paper.sampler.modes import Occupied, fit_mode
from nobias_ppl.tracks.paper.sampler.seeds import elongated_tracks
from samplers.hdp_hmm_crossing import close_states, sample_from_both_ends
from tests.tracks.small import Z_LIMIT, chain_error, z_score

STARTS = np.array([0, 4, 9, 12])
L, DIMS = 4, 2
HYPER = Concentrations(3.0, 4.0, 3.0, np.array([2.0, 5.0, 3.0, 8.0]))
# No two components have the same prior, so that a mix-up of labels shows.
PRIOR = NormalInverseWishart(
    np.array([8.0, 10, 9, 12]),
    np.array([6.0, 12, 9, 8])[:, None, None] * np.array([[1, 0.3], [0.3, 1.5]]),
    np.array([3.0, 6, 2, 4]),
)
FIXED = NormalInverseWishart(np.empty(0), np.empty((0, 0, 0)), np.empty(0))
SEEDS = elongated_tracks(np.random.default_rng(0).normal(0.3, 1, (12, DIMS)), STARTS)


def joint_draws(n, rng, prior=PRIOR, hyper=HYPER):
    """Parameters, labels and steps from the prior. Each is an exact draw from its posterior."""
    roots = [stats.invwishart(*p).rvs(n, rng) for p in zip(prior.df, prior.scale, strict=True)]
    for covariance in np.stack(roots, axis=1):
        weights = rng.dirichlet(np.full(L, hyper.weights / L)) + 1e-300
        counts = [
            *(hyper.transition * weights + np.diag(hyper.stickiness)),
            hyper.initial * weights,
        ]
        rows, root = np.array([rng.dirichlet(c) for c in counts]), np.linalg.cholesky(covariance)
        mean = (root @ rng.normal(size=(L, DIMS, 1)))[..., 0] / np.sqrt(prior.strength)[:, None]
        labels = draw_path(rng, STARTS, rows[-1], rows[:-1])
        steps = mean[labels] + (root[labels] @ rng.normal(size=(len(labels), DIMS, 1)))[..., 0]
        before, counts = np.roll(labels, 1), np.zeros((L + 1, L))
        before[STARTS[:-1]] = L
        np.add.at(counts, (before, labels), 1)
        labelling = Labelling(0.0, counts, np.zeros((L, DIMS + 1, DIMS + 1)))
        yield Parameters(weights, rows, mean, covariance), labelling, pack_steps(steps, STARTS)


def features(state, labelling):
    steps = labelling.counts.sum(axis=0)
    used, share = steps > 0, steps / steps.sum()
    rows = state.rows[np.ix_(used, used)]
    return [
        *(used.sum() == np.arange(1, L + 1)),
        *used,
        state.weights[used].sum(),
        state.weights @ share,
        np.trace(labelling.counts),
        share[used] @ (np.diag(rows) / rows.sum(axis=1)),
        share @ np.log(state.covariance[:, 0, 0]) ** 2,
        share @ np.tanh(state.covariance[:, 0, 1]) ** 2,
        share @ np.tanh(state.mean[:, 1]) ** 2,
    ]


def worst_drift(prior, hyper, seeds=SEEDS[:0]):
    rng = np.random.default_rng(0)

    def move(state, labelling, data):
        return split_and_merge(rng, data, state, hyper, prior, labelling, 60, seeds)

    return drift(move, joint_draws(2000, rng))


def drift(move, draws):
    """The largest standardised mean change that a move makes to any feature of an exact draw."""
    changes = [
        np.subtract(features(*move(*draw)[:2]), features(*draw[:2]), dtype=float) for draw in draws
    ]
    changes = np.array(changes)
    assert changes[:, :L].any(axis=1).mean() > 0.25, "the count must change often"
    return np.abs(changes.mean(axis=0) / (stats.sem(changes) + 1e-12)).max()


@pytest.mark.parametrize("prior", [PRIOR, FIXED], ids=["conjugate", "fixed emissions"])
def test_an_exact_draw_stays_an_exact_draw(prior):
    assert worst_drift(prior, HYPER) < Z_LIMIT


def test_an_exact_draw_stays_one_under_births_and_deaths():
    assert worst_drift(PRIOR, HYPER, SEEDS) < Z_LIMIT


@pytest.mark.parametrize("bug", [False, True])
def test_an_exact_draw_stays_one_under_jumps_between_modes(bug, monkeypatch):
    # Whole states are proposed at once, which works only if they are well defined.
    hyper = Concentrations(24.0, 12.0, 12.0, np.array([9.0, 10, 11, 12]))
    df = np.array([200.0, 220, 240, 260])
    prior = NormalInverseWishart(df, df[:, None, None] * PRIOR.scale[0] / 6, df / 4)
    rng, by_count = np.random.default_rng(0), {n: [] for n in range(1, L + 1)}
    for state, labelling, _ in joint_draws(2000, rng, prior, hyper):
        by_count[len(used := occupied(labelling.counts))].append(Occupied.among(state, used))
    parts = by_count[2], by_count[3][::2], by_count[3][1::2], by_count[4]
    modes = [fit_mode(draws, hyper.transition) for draws in parts]
    if bug:
        right = Occupied.log_jacobian
        monkeypatch.setattr(Occupied, "log_jacobian", lambda x: right(x) + 0.7 * len(x.weights))

    def move(state, labelling, data):
        return Crowded(rng, data, hyper, prior, SEEDS).jump(modes, state, labelling, 14)

    assert (drift(move, joint_draws(800, rng, prior, hyper)) > Z_LIMIT) == bug


def test_a_link_that_hops_between_two_spots_is_given_its_state():
    rng = np.random.default_rng(0)
    paths = list(rng.normal(size=(300, 11, 2)).cumsum(axis=1))
    for index in range(3):
        paths[index] = np.outer(np.arange(16) % 2, [1.2, 1.2]) + rng.normal(0, 0.02, (16, 2))
    steps = np.concatenate([np.diff(path, axis=0) for path in paths])
    starts = np.cumsum([0, *(len(path) - 1 for path in paths)])
    data, seeds = pack_steps(steps, starts), elongated_tracks(steps, starts)
    assert seeds[:3, -1, -1].tolist() == [15, 15, 15]
    hyper = HYPER._replace(weights=1e-4)
    prior = PRIOR._replace(df=np.full(L, 2.0), scale=np.tile(0.1 * np.eye(2), (L, 1, 1)))
    rows, counts = np.eye(L)[[0] * (L + 1)], np.zeros((L + 1, L))
    counts[[0, L], 0] = len(steps) - len(paths), len(paths)
    state = Parameters(rows[0].copy(), rows, np.zeros((L, 2)), np.tile(np.eye(2), (L, 1, 1)))
    labelling = Labelling(0.0, counts, np.zeros((L, DIMS + 1, DIMS + 1)))
    found = split_and_merge(rng, data, state, hyper, prior, labelling, 200, seeds)[1]
    assert np.sort(found.counts.sum(axis=0))[-2] == pytest.approx(45, abs=10)


def test_the_same_check_sees_a_wrong_acceptance_ratio():
    assert worst_drift(PRIOR, HYPER._replace(weights=1.5 * HYPER.weights)) > Z_LIMIT


def test_three_close_states_are_found_in_4000_steps():
    tracks, truth = close_states(0.1)
    idata, counts = sample_from_both_ends(tracks, 150)
    assert ((counts >= 3).mean(axis=1) > 0.8).all()
    assert nb.summarize(idata)["D"].tolist() == pytest.approx(truth.D, rel=0.2)


def test_chains_cross_between_counts_that_the_data_leave_open():
    _, counts = sample_from_both_ends(close_states(0.085)[0], 500)
    two = counts == 2
    assert (np.diff(two).sum(axis=1) >= 10).all()
    assert abs(z_score(two[0], two[1].mean(), chain_error(two[1]))) < Z_LIMIT


@pytest.mark.slow
def test_a_real_cell_with_many_modes_converges(shared):
    [path] = (shared / "data" / "tracks").rglob("*CTCF*rep1_cell01.mat")
    tracks = nb.read_tracks(path, frame_interval=0.007477, exposure=0.001)
    idata = nb.fit_tracks(tracks, model="paper", random_seed=1, progressbar=False)
    assert idata.attrs["converged"] and idata["sample_stats"]["mode_jumps"].any()
