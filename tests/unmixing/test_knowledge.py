"""A reference, markers, batches and a covariate, on simulations whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.unmixing.covariates import Covariate, read_covariates
from nobias_ppl.unmixing.results.effects import draw_effects
from nobias_ppl.unmixing.results.summary import effect_table

pytestmark = pytest.mark.usefixtures("short_pilots")
TYPES = ["T cell", "B cell", "monocyte"]


def error(idata, truth):
    return np.sqrt(((nb.score_tables(idata)["mean"].to_numpy() - truth.to_numpy()) ** 2).mean())


def test_the_command_takes_markers_a_batch_and_a_comparison(mixed, tmp_path):
    """The batch goes with the share of T cells, and that difference must survive the adjustment."""
    frame, truth, reference = mixed
    rng, late = np.random.default_rng(0), truth["T cell"] > truth["T cell"].median()
    distorted = frame * np.where(late, rng.lognormal(0, 0.5, (len(frame), 1)), 1)
    distorted.round().to_csv(tmp_path / "counts.csv")
    ill = truth["B cell"] > truth["B cell"].median()
    sheet = pd.DataFrame({"batch": 1 + late, "ill": ill.map({True: "yes", False: "no"})})
    sheet[::-1].rename_axis("sample").to_csv(tmp_path / "samples.csv")
    specificity = reference.div(reference.sum(axis=1) + 100, axis=0)
    markers = [(gene, name) for name in TYPES[:2] for gene in specificity[name].nlargest(8).index]
    pd.DataFrame(markers, columns=["gene", "type"]).to_csv(tmp_path / "markers.csv", index=False)

    out = tmp_path / "out"
    command = [
        "unmix",
        tmp_path / "counts.csv",
        "--out",
        out,
        "--markers",
        tmp_path / "markers.csv",
    ]
    command += ["--samples", tmp_path / "samples.csv", "--adjust", "batch", "--compare", "ill"]
    command += ["--chains", 1, "--draws", 100, "--tune", 20, "--seed", 0, "--no-report"]
    assert main(list(map(str, command))) == 0
    idata, summary = nb.load_result(out)
    assert summary["n_factors"] == 3 and error(idata, truth) < 0.06
    effects = pd.read_csv(out / "effects.csv")
    assert list(effects) == ["factor", "level", "reference", "mean", "lower", "upper"]
    rise = effects.set_index("factor").loc["B cell"]
    assert (rise["level"], rise["reference"]) == ("yes", "no")
    assert (
        0
        < rise["lower"]
        < truth["B cell"][ill].mean() - truth["B cell"][~ill].mean()
        < rise["upper"]
    )
    assert json.loads((out / "summary.json").read_text())["effects"][1]["factor"] == "B cell"
    assert "B cell" in nb.rebuild_report(out).read_text("utf-8")


def test_effects_of_exact_scores_match_classical_intervals():
    rng = np.random.default_rng(0)
    scores, dose = rng.dirichlet([2, 2], 12), rng.normal(size=12)
    draws = np.broadcast_to(scores, (1, 40_000, 12, 2))
    factors = xr.Dataset({"scores": (("chain", "draw", "specimen", "factor"), draws)})
    idata = xr.DataTree.from_dict({"factors": factors})

    idata["effects"] = draw_effects(idata, Covariate("dose", dose, ()), rng)
    line = stats.linregress(dose, scores[:, 0])
    expected = stats.t.interval(0.95, 10, line.slope, line.stderr)
    assert list(effect_table(idata).loc[0, ["lower", "upper"]]) == pytest.approx(
        expected, abs=0.005
    )

    idata["effects"] = draw_effects(
        idata, Covariate("ill", np.repeat([0, 1], 6), ("no", "yes")), rng
    )
    well, ill = scores[:6, 0], scores[6:, 0]
    changes = idata["effects"]["share_change"][0, :, 0, 0]
    variance = (stats.sem(well) ** 2 + stats.sem(ill) ** 2) * stats.t.var(5)
    assert float(changes.mean()) == pytest.approx(ill.mean() - well.mean(), abs=0.005)
    assert float(changes.var()) == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ([1, 0, 0], ("0", "1")),
        ([True, False, False], ("False", "True")),
        (list("bab"), ("b", "a")),
        ([1, 5, 2], ()),
    ],
)
def test_the_reference_level_is_the_lower_or_else_the_first(column, levels):
    sheet = pd.DataFrame({"x": column}, index=list("pqr"))
    assert read_covariates(sheet, list("rqp"), ["x"])[0].levels == levels


SHEET = pd.DataFrame({"kit": ["a", "b"] * 12, "same": "a"}, [f"sample_{i}" for i in range(24)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"adjust": "kit"}, "Give --samples"),
        ({"samples": SHEET, "compare": "kits"}, "no column 'kits'. Choose from kit"),
        ({"samples": SHEET[1:], "compare": "kit"}, "no row for 1 .* 'sample_0'"),
        ({"samples": SHEET, "compare": "same"}, "for every sample"),
        ({"samples": SHEET.replace("b", np.nan), "adjust": "kit"}, "missing for 'sample_1'"),
        ({"samples": SHEET, "adjust": "kit", "compare": "kit"}, "both adjusted"),
        ({"markers": {"NK": ["NKG7"]}}, "no marker of NK"),
        ({"markers": {"NK": ["gene_1"]}, "model": "paper"}, "paper's model takes no"),
        ({"reference": pd.DataFrame({"NK": [100.5, 7]}, ["NKG7", "CD3E"])}, "shares 0 .* 'NKG7'"),
        ({"groups": {"lymphocyte": ["NK"]}}, "type 'NK', which no reference"),
        ({"cell_type": "kind"}, "Give them as --reference"),
    ],
)
def test_bad_knowledge_is_refused_by_its_cause(mixed, options, cause):
    with pytest.raises(nb.InputError, match=cause):
        nb.unmix(mixed[0], **options)


def test_a_reference_with_equal_types_or_more_types_than_factors_is_refused(mixed):
    frame, _, reference = mixed
    with pytest.raises(nb.InputError, match="T cell, copy are empty, equal"):
        nb.unmix(frame, reference=reference.assign(copy=reference["T cell"]))
    with pytest.raises(nb.InputError, match="no fewer than the named types"):
        nb.unmix(frame, reference=reference, factors=2)
