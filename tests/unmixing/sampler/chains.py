"""Running a step by hand, and comparing its draws with weighted draws from the prior."""

import arviz as az
import numpy as np


def chain(step, model, draws):
    """Points, each with the step's stats under "stats"."""
    step.setup_chain(np.random.default_rng(0), 0, draws)
    point, points = model.initial_point(), []
    for _ in range(100 + draws):
        point, (stats,) = step.step(point)
        points.append(point | {"stats": stats})
    return points[100:]


def monte_carlo_error(series):
    return float(az.mcse(np.asarray(series, float)[None], chain_axis=0, draw_axis=1))


def assert_same_means(draws, prior_draws, weights):
    weights = weights / weights.sum()
    for series, values in zip(draws, prior_draws, strict=True):
        expected = weights @ values
        error = np.hypot(monte_carlo_error(series), np.linalg.norm(weights * (values - expected)))
        assert error < 0.07 * np.std(series), "the test has lost its power"
        assert abs(np.mean(series) - expected) < 4 * error
