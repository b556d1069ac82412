"""From the draws of one cell to the data of the joint model."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from nobias_ppl.tracks.conditions.batch_caveats import strayed_state
from nobias_ppl.tracks.conditions.cell_estimates import (
    UNMEASURED,
    at_lags,
    cell_quantities,
    common_lags,
    log_odds,
    normal_likelihood,
    occupancies,
    parameters,
    with_defaults,
    without_prior,
    without_prior_exits,
)
from nobias_ppl.tracks.motion import reported_lags

STATES = with_defaults([{"D": 0.02}, {"D": 2.0}])


def draws_of(rate, **by_state):
    variables = {name: (("sample", "state"), np.atleast_2d(x)) for name, x in by_state.items()}
    rates = np.broadcast_to(rate, (len(variables["D"][1]), *np.shape(rate)))
    variables["rate"] = ("sample", "state", "to_state"), rates
    return xr.Dataset(variables, attrs={"frame_interval": 0.01})


def quantities(D, shares, rate):
    found = cell_quantities(draws_of(rate, D=D, occupancy=shares))
    return {name: values.item() for name, values in found.items()}


def test_sums_over_the_states_do_not_change_when_states_are_split():
    two = quantities([0.01, 2.0], [0.6, 0.4], [[0, 2], [3, 0]])
    halves = [[0, 48, 1, 1], [48, 0, 1, 1], [2, 1, 0, 7], [2, 1, 7, 0]]
    four = quantities([0.01, 0.01, 2.0, 2.0], [0.1, 0.5, 0.3, 0.1], halves)
    expected = {"slow_share": 0.6, "mean_D": 0.806, "mobile_D": 2.0, "release_rate": 2.0}
    assert two == pytest.approx(expected)
    assert four == pytest.approx(expected)


def test_a_cell_in_which_nothing_moves_has_no_free_D_and_no_release():
    assert quantities([0.01], [1.0], [[0.0]]) == {"slow_share": 1, "mean_D": 0.01}


@pytest.mark.parametrize("count", [2, 3, 5])
def test_log_odds_give_back_the_shares(count):
    shares = np.random.default_rng(0).dirichlet(np.ones(count), 5)
    shares[0] = np.eye(count)[0]
    np.testing.assert_allclose(occupancies(log_odds(shares)), shares, atol=1e-12)


def test_one_subdiffusive_state_has_one_D_at_any_frame_interval():
    lags = common_lags([[0.02], [0.02], [0.1]], [0.01, 0.01, 0.05])
    assert lags == [0.05]
    for interval in (0.0003, 0.01, 0.05):
        known = reported_lags(interval)
        msd = xr.DataArray([[2 * 0.01 * known**0.5]], {"lag": known}, ("sample", "state", "lag"))
        found = at_lags(xr.Dataset({"msd": msd}), lags)["apparent_D"].item()
        assert found == pytest.approx(0.01 / 0.05**0.5)


def test_a_cells_prior_is_divided_out_of_all_that_goes_with_its_D():
    mean, covariance = np.array([1.0, 2.0]), np.array([[0.3, 0.15], [0.15, 0.25]])
    precision = np.linalg.inv(covariance) + np.diag([0, 0.8**-2])
    centre = np.linalg.solve(precision, np.linalg.solve(covariance, mean) + [0, -(0.8**-2)])
    posterior = stats.qmc.MultivariateNormalQMC(centre, np.linalg.inv(precision), rng=0)
    values, log_D = posterior.random(2**14).T
    assert without_prior(values, log_D, -1, 0.8) == pytest.approx((1, 0.3**0.5), abs=0.01)
    assert without_prior(log_D, log_D, -1, 0.8) == pytest.approx((2, 0.5), abs=0.01)
    # Eight exits in four seconds, and two from the prior.
    found = without_prior_exits(np.log(10 / 4), 10**-0.5, 2)
    assert found == pytest.approx((np.log(8 / 4), 8**-0.5, False))
    assert without_prior_exits(np.log(3 / 4), 3**-0.5, 2)[2]


def two_states(rng, weights, D):
    D = rng.lognormal(np.log(D), 0.1, (500, 2))
    rest = {"dwell_time": rng.lognormal(0, 0.5, D.shape), "n_switches": 0 * D, "spread": 0 * D}
    return draws_of(
        [[0, 1], [1, 0]], D=D, apparent_D=D, occupancy=rng.dirichlet(weights, 500), **rest
    )


def test_a_state_that_a_cell_lacks_says_nothing_of_its_rate_or_D():
    draws = two_states(np.random.default_rng(0), [1, 1000], [0.02, 2])
    errors = zip(parameters(STATES), normal_likelihood(draws, STATES, 3000)["error"], strict=True)
    unmeasured = {parameter for parameter, error in errors if error == UNMEASURED}
    assert unmeasured == {("release_rate", -1), ("leaving_rate", 0), ("D", 0)}


def test_a_state_that_has_left_its_prior_is_named():
    rng = np.random.default_rng(1)
    assert strayed_state(two_states(rng, [5, 5], [0.04, 1]), STATES) is None
    assert "its state 1 has" in strayed_state(two_states(rng, [5, 5], [0.02, 0.2]), STATES)
