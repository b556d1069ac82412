"""What leads the page and the terminal, from summaries that are written by hand."""

from pathlib import Path

import pytest

from nobias_ppl.cli.terminal import print_fit
from nobias_ppl.page.convergence import shortfall
from nobias_ppl.tracks.report import headline, state_plots, wording


def around(value):
    return {"mean": value, "lower": 0.9 * value, "upper": 1.1 * value}


def state(D, share, slow, kinds=None, **others):
    kinds = kinds or {"brownian": 1.0}
    values = {"D": 7 * D, "apparent_D": D, "apparent_lag": 0.1, "occupancy": share}
    values |= {"slow_part": slow, "dwell_time": 0.5, "radius": 0.012}
    return {name: around(value) for name, value in values.items()} | {
        "motion": max(kinds, key=kinds.get),
        "motion_probabilities": kinds,
        "D_is_upper_bound": False,
        **others,
    }


def summary(states, slow_share, mobile_D, unsettled=()):
    return {
        "states": states,
        "n_states": len(states),
        "n_states_posterior": {str(len(states)): 1.0},
        "slow_share": around(slow_share),
        "mobile_D": around(mobile_D),
        "mean_D": around(0.11),
        "localization_error": around(0.029),
        "settings": {"slow_below": 0.1},
        "converged": not unsettled,
        "diagnostics": {"max_rhat": 1.2, "min_ess_bulk": 50, "unsettled": list(unsettled)},
        **{name: [] for name in ("warnings", "notes", "output_files")},
    }


NUCLEUS = [state(0.02, 0.6, 1), state(0.12, 0.1, 0.4), state(3, 0.3, 0)]
MEMBRANE = [
    state(0.0003, 0.2, 1, {"confined": 0.9, "brownian": 0.1}),
    state(0.05, 0.3, 1, {"fractional": 0.55, "brownian": 0.4, "confined": 0.05}),
    state(0.19, 0.5, 0),
]


def test_a_nucleus_leads_with_its_bound_fraction_and_names_the_state_that_straddles():
    fit = summary(NUCLEUS, 0.64, 2.5)
    shown = [(item.label, item.value) for item in headline.highlights(fit)]
    assert shown[:3] == [
        ("Bound fraction (of time)", "64%"),
        ("Free D", "2.5 µm²/s"),
        ("Release rate, k_off", "2 /s"),
    ]
    assert headline.limit_sentences(fit)[0] == (
        "State 1, with 10% of the time, straddles the limit of 0.1 µm²/s: 40% of it lies below."
    )
    assert headline.limit_sentences(summary(NUCLEUS[::2], 0.67, 3)) == []


def test_a_membrane_calls_nothing_bound_and_claims_no_kind_that_it_cannot_see(capsys):
    print_fit(summary(MEMBRANE, 0.5, 0.19), Path("out"))
    printed = capsys.readouterr().out
    assert "Immobile fraction (of time): 20%" in printed and "Slower than 0.1 µm²/s: 50%" in printed
    assert "Bound fraction" not in printed and "confined" not in printed
    assert "uncertain: fractional or Brownian" in printed
    assert "0.19 (0.171 to 0.209)" in printed and "1.33" not in printed  # the other D
    assert wording.motion_words(MEMBRANE[0], noise=0.002) == "confined to 12 nm"


def test_only_the_unsettled_numbers_are_marked(capsys):
    fit = summary(NUCLEUS, 0.64, 2.5, ["mobile_D"])
    marked = [item.label for item in headline.highlights(fit) if "unsettled" in item.detail]
    assert marked == ["Free D"]
    print_fit(fit, Path("out"))
    assert "unsettled: mobile_D. The other numbers can be used." in capsys.readouterr().out


@pytest.mark.parametrize("names", [[], ["diverging", "D"]])
def test_nothing_is_called_usable_after_divergences_or_without_a_record(names):
    text, others = shortfall({"converged": False, "diagnostics": {"unsettled": names}})
    assert "did not converge" in text and "can be used" not in text and not others


def test_the_diagram_prints_a_bound_where_the_table_has_one():
    states = [state(0.02, 0.5, 1, dwell_time_is_lower_bound=True), state(3, 0.5, 0)]
    rates = {"rates": [[0, 0.31], [4.2, 0]], "transition_matrix": [[0.99, 0.01], [0.1, 0.9]]}
    rates |= {"rates_lower": [[0, 0.01], [3, 0]], "rates_upper": [[0, 0.87], [5, 0]]}
    plot = state_plots.transition_plot({"states": states} | rates, ["a", "b"])
    assert {text.get_text() for text in plot.figure.axes[0].texts} == {"0", "1", "< 0.87", "4.2"}
    assert plot.data["rate_to_1"].isna().all()
