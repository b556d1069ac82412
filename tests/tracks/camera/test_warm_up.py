"""The search for modes and the pilot, on posteriors whose answer is known."""

import numpy as np
import pytest
from nobias_ppl.tracks.camera.sampler.mode_search import first_state, search
from nobias_ppl.tracks.camera.sampler.pilot import run_pilot
from nobias_ppl.tracks.camera.sampler.sweep import sweep

import nobias_ppl as nb


@pytest.fixture(scope="module")
def problem():
    tracks = nb.simulate_tracks((0.05, 1), n_tracks=300, random_seed=1)[0]
    model = nb.camera_model(tracks, motion="brownian", max_states=2)
    target = nb.CameraStep(model=model).target
    return target, target.from_point(model.initial_point(0))


def searched(problem):
    with np.errstate(all="ignore"):
        return search(*problem, np.random.default_rng(0), here=False, widely=True)


@np.errstate(all="ignore")
def redraw_rate(problem, found):
    (target, like), rng, rates = problem, np.random.default_rng(1), []
    known = found["sketches"], found["reference"]
    state = target.evaluate(first_state(target, *known, like, rng, 1.0))
    for _ in range(150):
        state, stats = sweep(target, state, *known, rng, None)
        rates.append(stats["redraw_acceptance"])
    return np.mean(rates)


def test_the_pilot_mends_sketches_that_miss_their_modes(problem):
    found = searched(problem)
    for sketch in found["sketches"]:
        sketch["mean"] = sketch["mean"] + sketch["root"].sum(axis=1)
    assert redraw_rate(problem, found) < 0.15
    with np.errstate(all="ignore"):
        run_pilot(problem[0], found, problem[1], np.random.default_rng(2), 0.8, 1000)
    assert redraw_rate(problem, found) > 0.4


def test_no_chain_starts_with_its_states_out_of_order(problem):
    (target, like), found, rng = problem, searched(problem), np.random.default_rng(0)
    for sketch in found["sketches"]:
        sketch["root"] = sketch["root"].copy()
        own = np.searchsorted(np.flatnonzero(sketch["active"]), target.columns[0, 0])
        sketch["root"][own, own] = 5
    known = found["sketches"], found["reference"]
    assert all(first_state(target, *known, like, rng, 1.3).is_sorted for _ in range(50))
