import numpy as np
import pytest
import xarray as xr

from nobias_ppl.tracks.states.quantities import shares_of, slow_and_mobile


def headline(D, occupancy, **others):
    by_state = {"apparent_D": D, "occupancy": occupancy}
    variables = {name: (("sample", "state"), [values]) for name, values in by_state.items()}
    variables |= {name: ("sample", [value]) for name, value in others.items()}
    draws = xr.Dataset(variables, attrs={"frame_interval": 0.01})
    return {name: x.item() for name, x in slow_and_mobile(draws, shares_of(draws)).items()}


def test_a_rare_state_that_fills_the_search_radius_is_no_molecule():
    found = headline([0.01, 5, 400], [0.24, 0.72, 0.04], search_radius=1.5)
    assert found["slow_share"] == pytest.approx(0.25)
    assert found["mobile_D"] == pytest.approx(5, rel=0.01)


@pytest.mark.parametrize("radius", [{}, {"search_radius": np.nan}, {"search_radius": 5.0}])
def test_a_rare_state_that_the_tracker_can_follow_counts(radius):
    assert headline([0.01, 5, 400], [0.24, 0.72, 0.04], **radius)["slow_share"] == pytest.approx(
        0.24
    )


def test_free_molecules_under_a_tight_radius_still_count():
    found = headline([0.01, 8], [0.7, 0.3], search_radius=0.5)
    assert found["slow_share"] == pytest.approx(0.7)
