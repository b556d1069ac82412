"""Verdicts and lower bounds, from posteriors whose answer is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from nobias_ppl.tracks.residence.classes import Classes, condition_classes
from nobias_ppl.tracks.residence.effects import effect_records
from nobias_ppl.tracks.residence.stays import Stays


def condition(name, times, rng, hidden=False, n_cells=4, noise=0.0):
    """A normal posterior of width 0.1, about estimates that miss the truth by ``noise``."""
    size = (2, len(times))
    logs = rng.normal(0, noise, size)[:, None] + rng.normal(0, 0.1, (2, 2000, len(times)))
    time, events = np.exp(logs[0]) * times, np.exp(logs[1])
    events /= events.sum(axis=1, keepdims=True)
    last = hidden & (np.arange(len(times)) == len(times) - 1)
    counts, mean = np.full(2000, len(times)), (time * events).sum(axis=1)
    return Classes(name, n_cells, counts, time, events, events, mean, last)


def shifts(*conditions):
    return {(e["quantity"], e["class"]) for e in effect_records(list(conditions)) if e["shift"]}


def test_only_what_changed_is_declared():
    rng = np.random.default_rng(0)
    old, mean = condition("WT", [1.5, 20], rng), ("mean_residence_time", None)
    assert shifts(old, condition("a", [1.5, 8], rng)) == {("residence_time", 1), mean}
    assert shifts(old, condition("a", [1.5], rng)) == {mean}
    assert not shifts(old, condition("a", [1.5, 8], rng, n_cells=1))


def test_a_lower_bound_can_be_shown_longer_but_never_shorter():
    rng = np.random.default_rng(0)
    old, longer = condition("WT", [1.5, 20], rng), condition("a", [1.5, 90], rng, hidden=True)
    assert ("residence_time", 1) in shifts(old, longer)
    assert effect_records([old, longer])[1]["upper"] == np.inf
    assert not shifts(old, condition("a", [1.5, 8], rng, hidden=True))
    assert not shifts(condition("WT", [1.5, 20], rng, hidden=True), longer)


def test_all_effects_share_their_false_alarms():
    rng, runs = np.random.default_rng(0), 400
    alarms = [
        bool(shifts(*(condition(name, [1.5, 20], rng, noise=0.1) for name in "abc")))
        for _ in range(runs)
    ]
    assert 0 < np.mean(alarms) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)


@pytest.mark.parametrize(
    ("time", "width", "hidden"), [(200, 1.0, True), (200, 0.1, False), (2, 0.6, False)]
)
def test_a_time_is_hidden_if_it_is_both_unresolved_and_beyond_bleaching(time, width, hidden):
    cell = {"condition": "WT", "frame_interval": 0.5, "n_frames": 400, "light": 0}
    times = np.random.default_rng(0).lognormal(np.log(time), width, (1, 1000, 1, 1))
    arrays = dict.fromkeys(("residence_time", "share_of_events", "share_of_bound"), times)
    arrays |= {"n_classes": np.ones((1, 1000, 1), int), "mean_residence_time": times[..., 0]}
    arrays |= {"bleaching": np.full((1, 1000, 1), 0.02)}
    posterior = xr.Dataset({name: xr.DataArray(values) for name, values in arrays.items()})
    [found] = condition_classes(posterior, Stays(pd.DataFrame([cell]), pd.DataFrame()))
    assert found.hidden.tolist() == [hidden]
