import numpy as np
import pytest
import xarray as xr
from scipy import stats

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.conditions.comparison import (
    Cell,
    cell_quantities,
    compare_conditions,
    describe_conditions,
    holm,
)
from nobias_ppl.tracks.conditions.sample_sheet import read_sample_sheet


def quantities(D, shares, matrix):
    draws = xr.Dataset(
        {
            "D": (("sample", "state"), [D]),
            "transition_matrix": (("sample", "state", "to_state"), [matrix]),
        }
    )
    found = cell_quantities(draws, np.array([shares]), frame_interval=0.01)
    return {name: values.item() for name, values in found.items()}


def cells(condition, means, name="slow_share", spread=0.0, replicates=None):
    return [
        Cell(condition, {name: mean + np.array([-spread, spread])}, replicates and replicates[i])
        for i, mean in enumerate(means)
    ]


def test_quantities_do_not_change_when_states_are_split():
    two = quantities([0.01, 2.0], [0.6, 0.4], [[0.98, 0.02], [0.03, 0.97]])
    halves = [[0.5, 0.48, 0.01, 0.01]] * 2 + [[0.02, 0.01, 0.9, 0.07]] * 2
    four = quantities([0.01, 0.01, 2.0, 2.0], [0.1, 0.5, 0.3, 0.1], halves)
    expected = {"slow_share": 0.6, "mean_D": 0.806, "mobile_D": 2.0, "release_rate": 2.0}
    assert two == pytest.approx(expected)
    assert four == pytest.approx(expected)


def test_a_cell_without_mobile_states_has_no_mobile_D():
    assert quantities([0.01], [1.0], [[1.0]]) == {
        "slow_share": 1,
        "mean_D": 0.01,
        "release_rate": 0,
    }


@pytest.mark.parametrize(("name", "scale"), [("slow_share", np.asarray), ("mean_D", np.log)])
def test_the_test_is_welchs(name, scale):
    first, second = [0.5, 0.55, 0.7], [0.3, 0.35, 0.31, 0.4, 0.28]
    [found] = compare_conditions(cells("a", first, name) + cells("b", second, name))
    expected = stats.ttest_ind(scale(second), scale(first), equal_var=False)
    assert found["p_value"] == pytest.approx(expected.pvalue)
    bounds = scale([found["effect"]["lower"], found["effect"]["upper"]])
    np.testing.assert_allclose(bounds, expected.confidence_interval())


def test_holm():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])


def test_null_experiments_declare_no_shift_95_times_in_100_and_a_real_one_is_found():
    """Cells vary ten times more than each is uncertain, which a pooled interval would ignore."""
    rng = np.random.default_rng(1)

    def shift_declared(shift):
        experiment = []
        for condition, share in (("a", 0.6), ("b", 0.6 - shift)):
            for _ in range(6):
                means = {"slow_share": rng.normal(share, 0.07), "mobile_D": rng.normal(2, 0.2)}
                draws = {name: mean + np.array([-0.007, 0.007]) for name, mean in means.items()}
                experiment.append(Cell(condition, draws))
        return any(test["shift"] for test in compare_conditions(experiment))

    false_alarms = sum(shift_declared(0) for _ in range(1000))
    assert stats.binomtest(false_alarms, 1000, 0.05).pvalue > 1e-3
    assert np.mean([shift_declared(0.2) for _ in range(100)]) > 0.85


def test_cells_that_agree_better_than_they_are_known_give_no_false_confidence():
    experiment = cells("a", [0.5, 0.5], spread=0.1) + cells("b", [0.55, 0.55], spread=0.1)
    assert compare_conditions(experiment)[0]["p_value"] > 0.5


def test_a_single_cell_is_described_but_not_tested():
    experiment = cells("a", [0.9], spread=0.001) + cells("b", [0.1, 0.11, 0.12])
    [test] = compare_conditions(experiment)
    assert not test["shift"] and np.isnan(test["p_value"])
    lone = describe_conditions(experiment)[0]["slow_share"]
    assert lone["mean"] == pytest.approx(0.9) and np.isnan(lone["lower"])


def test_replicates_get_a_test_of_their_own():
    days = ["1"] * 4 + ["2"] * 4
    experiment = cells("a", np.repeat([0.5, 0.6], 4), replicates=days)
    experiment += cells("b", np.repeat([0.6, 0.7], 4), replicates=days)
    [test] = compare_conditions(experiment)
    assert test["shift"]
    expected = stats.ttest_ind([0.5, 0.6], [0.6, 0.7], equal_var=False).pvalue
    assert test["p_between_replicates"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "file,condition,replicate\na.csv,NA,1\nsub/a.csv,0.10,\n",
        "\ufeffMy cells;;\r\n\r\nCondition; File ;Replicate\r\nNA;a.csv;1\r\n;;\r\n0.10;sub/a.csv",
        'note\tFILE\tcondition\treplicate\n"x,y"\ta.csv\tNA\t1\n\tsub/a.csv\t0.10\t\n\n',
    ],
)
def test_sheets_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text, encoding="utf-8")
    first, second = read_sample_sheet(tmp_path / "sheet.csv")
    assert (first.path, first.condition, first.replicate) == (tmp_path / "a.csv", "NA", "1")
    assert (second.file, second.condition, second.replicate) == ("sub/a.csv", "0.10", None)
    assert first.name != second.name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,group\na.csv,wt\n", "columns file and condition"),
        ("file,condition\n", "lists no files"),
        ("file,condition\na.csv,wt\nb.csv\n", "line 3 has no condition"),
        ("file,condition\na,b.csv,wt\n", "more cells"),
        ("file,condition\na.csv,wt\nb.csv,WT\n", "letter case"),
    ],
)
def test_a_bad_sheet_names_its_fault(tmp_path, text, cause):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_sample_sheet(tmp_path / "sheet.csv")
