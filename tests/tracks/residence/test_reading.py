"""What is learned from the tracks before the model sees them, and what is refused."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.residence.notice import endings, residence_notice
from nobias_ppl.tracks.residence.passers import sort_tracks
from nobias_ppl.tracks.residence.read import stays_of
from tests.tracks.residence.experiments import TWO_CLASSES, simulated_stays, simulated_tracks
from tests.tracks.small import tracks_from


def mixed_cell(n_free, free_step):
    """1,500 bound tracks, many of a single step, and then the free ones."""
    rng = np.random.default_rng(0)
    lengths = np.append(rng.geometric(rng.choice([0.5, 0.05], 1500)), rng.geometric(0.6, n_free))
    sizes = np.append(rng.lognormal(np.log(0.04), 0.15, 1500), np.full(n_free, free_step))
    pairs = zip(lengths, sizes, strict=True)
    return tracks_from([rng.normal(0, size, (n + 1, 2)).cumsum(axis=0) for n, size in pairs])


@pytest.mark.parametrize("free_step", [0.15, 0.4])
def test_free_molecules_are_told_by_their_steps_and_brief_stays_are_kept(free_step):
    tracks = mixed_cell(1500, free_step)
    [bound], step = sort_tracks([tracks])
    single = np.diff(tracks.starts) == 2
    assert bound[single].sum() == pytest.approx(single[:1500].sum(), rel=0.1)
    n = np.diff(tracks.starts) - 1
    squares = (np.diff(tracks.positions, axis=0)[tracks.links] ** 2).sum(axis=1)
    total = np.bincount(tracks.track_of_point[tracks.links], squares)
    sizes = np.append(stats.lognorm(0.15, scale=0.04).ppf(np.arange(0.01, 1, 0.02)), free_step)
    steps = stats.chi2.pdf(total, 2 * n, scale=sizes[:, None] ** 2)
    as_bound = steps[:-1].mean(axis=0) * stats.geom.pmf(n, [[0.5], [0.05]]).mean(axis=0)
    by_the_true_laws = as_bound / (as_bound + steps[-1] * stats.geom.pmf(n, 0.6))
    assert np.abs(bound - by_the_true_laws).mean() < 0.02
    assert step[0] == pytest.approx(0.04 * np.sqrt(2), rel=0.1)


def test_bound_molecules_that_differ_are_not_taken_for_free_ones():
    assert sort_tracks([mixed_cell(0, 0)]).bound[0].min() == 1


def test_the_filter_the_gaps_and_the_movie_are_read_from_the_tracks():
    cell = simulated_stays(min_points=4, missing=0.15, max_gap=1, n_frames=300).cells.iloc[1]
    assert (cell["min_points"], cell["reach"], cell["n_frames"]) == (4, 2, 300)
    assert cell["missing"] == pytest.approx(0.15, abs=0.02)


def test_bleaching_must_be_measured_in_every_light():
    tracks, names = simulated_tracks({"H2B": None, "WT": TWO_CLASSES}, (0.5, 2), n_events=200)
    assert stays_of(tracks[2:], names[2:]).cells["light"].tolist() == [0, 0]
    assert stays_of(tracks, names, control="h2b").cells["light"].tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="nothing measures the bleaching.*--control"):
        stays_of(tracks[::2], names[::2])
    always_lit = [replace(one, exposure=one.frame_interval) for one in tracks]
    with pytest.raises(InputError, match="with an exposure of 2 s"):
        stays_of([always_lit[0], *always_lit[2:]], ["H2B", "WT", "WT"], control="H2B")
    with pytest.raises(InputError, match=r"no condition 'H3'.*\['H2B', 'WT'\]"):
        stays_of(tracks, names, control="H3")


def test_a_batch_of_bound_molecules_that_leave_at_different_rates_is_noticed():
    conditions = {"H2B": None, "WT": ([1, 10], [0.7, 0.3]), "twin": ([1, 10], [0.7, 0.3])}
    tracks, names = simulated_tracks(conditions, n_cells=3, n_events=300)
    ended = [endings(cell) for cell in tracks]
    [warning] = residence_notice(ended[:6], names[:6], np.ones(6))
    assert "nobias residence" in warning
    assert residence_notice(ended[:6:3], names[:6:3], np.ones(2))
    assert not residence_notice(ended[3:], names[3:], np.ones(6))
    assert not residence_notice(ended[:6], names[:6], [1, 1, 1, 0.4, 0.4, 0.4])
