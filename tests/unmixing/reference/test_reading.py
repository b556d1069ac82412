"""References as people have them: replicates, other spellings and scales, and single cells."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.unmixing.knowledge import gather
from nobias_ppl.unmixing.reference.read_reference import read_both

CASES = Path(__file__).parents[2] / "cases"


def first_fit_error(case, matrix, reference, **options):
    known = nb.read_reference(CASES / case / reference, options.pop("reference_scale", None))
    panel = nb.project(nb.read_expression(CASES / case / matrix, **options), reference=known)
    amounts, truth = panel.relative * panel.amounts, CASES / case / "true_scores.csv"
    errors = amounts / amounts.sum(axis=1, keepdims=True) - pd.read_csv(truth, index_col=0)
    return panel, np.sqrt((errors**2).mean(axis=None))


def test_replicate_columns_are_one_type():
    panel, error = first_fit_error("reference_with_replicates", "counts.csv", "reference.txt")
    assert panel.types == ("A", "B", "C") and error < 0.03


@pytest.mark.parametrize(
    ("columns", "types", "warned"),
    [
        (["T", "T.1", "B", "B.1"], ("T", "B"), False),
        (["T_rep1", "B rep 1", "T_rep2", "B rep 2"], ("T", "B"), False),
        (["T_1", "T_2", "B_1", "B_2"], ("T_1", "T_2", "B_1", "B_2"), True),
        (["M.1", "M.2", "CD4", "NK"], ("M.1", "M.2", "CD4", "NK"), False),
    ],
)
def test_only_names_that_settle_it_make_replicates(columns, types, warned):
    table = pd.DataFrame(np.random.default_rng(0).lognormal(4, 2, (50, 4)), columns=columns)
    known = nb.read_reference(table)
    assert known.types == types and bool(known.warnings) == warned
    own = table.loc[:, [name.startswith(types[0]) for name in columns]]
    np.testing.assert_allclose(known.values[:, 0], own.mean(axis=1))
    np.testing.assert_allclose(known.error[:, 0], own.sem(axis=1).fillna(0) ** 2)


def test_names_of_another_species_are_paired_whatever_their_case():
    panel, error = first_fit_error("reference_of_another_species", "counts.csv", "reference.csv")
    assert len(panel.profiles) == 900 and error < 0.05
    assert any("Only 18 gene names matched exactly" in note for note in panel.knowledge.notes)


def test_names_that_match_by_chance_are_refused_and_ensembl_versions_are_not():
    rng = np.random.default_rng(0)
    matrix = pd.DataFrame(rng.lognormal(4, 2, (200, 3)), [f"ENSG{g:05}.3" for g in range(200)])
    reference = pd.DataFrame(rng.lognormal(4, 2, (200, 2)), matrix.index.str[:-2], ["T", "B"])
    assert gather(matrix, reference=reference).expression.shape == (200, 3)
    reference.index = [*matrix.index[:10], *(f"CD{g}" for g in range(190))]
    with pytest.raises(nb.InputError, match=r"shares 10 of 200 .* 'CD0'.* 'ENSG00010.3'"):
        gather(matrix, reference=reference)


def test_a_rounded_signature_matrix_is_not_taken_for_counts():
    files = "whole_number_reference_rescaled", "matrix.csv", "reference.csv"
    with pytest.raises(nb.InputError, match="whole numbers.*--reference-scale linear"):
        first_fit_error(*files)
    assert first_fit_error(*files, reference_scale="linear")[1] < 0.01
    libraries = np.random.default_rng(0).poisson([50, 500], (6000, 2))
    np.testing.assert_allclose(nb.read_reference(libraries).values.sum(axis=0), 1e6)


def test_logs_are_taken_for_log2_only_if_they_span_the_matrixs_range():
    files = "log10_reference_taken_for_log2", "matrix.csv", "reference.csv"
    with pytest.raises(nb.InputError, match="looks logged.*--reference-scale"):
        first_fit_error(*files, scale="log2")
    assert first_fit_error(*files, scale="log2", reference_scale="log10")[1] < 0.02
    logs = pd.read_csv(CASES / files[0] / files[2], index_col=0)
    options = {"expression": CASES / files[0] / files[1], "scale": "log2"}
    known = gather(reference=logs * np.log2(10), **options).reference
    np.testing.assert_allclose(known.values, 10**logs)
    with pytest.raises(nb.InputError, match="looks logged"):
        gather(reference=logs * np.log(10), **options)


def test_a_column_that_is_left_out_is_named_and_keep_and_drop_reach_the_reference():
    folder = CASES / "reference_column_dropped_unsaid"

    def read(name, keep=None, drop=None):
        return read_both(folder / "matrix.csv", {"keep": keep, "drop": drop}, folder / name, {})

    assert any("GC" in note for note in read("reference.csv")[1].notes)
    matrix, known = read("reference_total.csv", keep=["Total"], drop=["S1", "NK"])
    assert known.types == ("T", "B", "Mono", "Total") and matrix.samples[0] == "S2"
    with pytest.raises(nb.InputError, match="Neither .* named 'S99'"):
        read("reference.csv", drop=["S99"])


def test_a_comparison_that_the_adjustment_would_erase_is_refused(tmp_path, capsys):
    folder = CASES / "adjust_erases_confounded_effect"
    command = ["unmix", folder / "matrix.csv", "--reference", folder / "reference.csv"]
    command += ["--samples", folder / "samples.csv", "--compare", "g", "--adjust", "b"]
    assert main(list(map(str, [*command, "--out", tmp_path / "out"]))) == 2
    assert "'g' is confounded with 'b'" in capsys.readouterr().err
    sheet = pd.read_csv(folder / "samples.csv")
    sheet.loc[0, "b"] = sheet["b"].iloc[-1]
    nearly = gather(folder / "matrix.csv", samples=sheet, compare="g", adjust="b")
    assert "explains 71% of its variance" in nearly.warnings[-1]
    with pytest.raises(nb.InputError, match="confounded"):
        gather(
            folder / "matrix.csv",
            samples=sheet.assign(b=np.arange(12) // 3),
            compare="g",
            adjust="b",
        )


@pytest.fixture(scope="module")
def cells():
    """Two types, of which one has thrice the RNA, in 12 donors who differ in the first 50 genes."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(1, 0.5, (2, 100)) * [[1], [3]]
    own = means[:, None] * np.where(np.arange(100) < 50, rng.gamma(4, 1 / 4, (2, 12, 100)), 1)
    types, donors = np.divmod(np.arange(2400) % 24, 12)
    obs = pd.DataFrame({"type": np.array(["a", "b"])[types], "donor": donors}).rename(index=str)
    var = pd.DataFrame({"symbol": [f"G{g}" for g in range(100)]}).rename(index="id{}".format)
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(own[types, donors])), obs, var)


def test_cells_give_means_sizes_and_the_variation_between_donors(cells, tmp_path):
    logged = anndata.AnnData(cells.X.log1p(), cells.obs, cells.var, layers={"counts": cells.X})
    logged.write_h5ad(tmp_path / "cells.h5ad")
    known = nb.read_reference(tmp_path / "cells.h5ad", cell_type="type", donor="donor")
    means = cells.to_df().groupby(cells.obs["type"], observed=True).mean()
    np.testing.assert_allclose(known.rna_per_cell, means.sum(axis=1))
    np.testing.assert_allclose(known.values, 1e6 * means.T / means.sum(axis=1))
    # A gamma of shape 4 has a squared coefficient of variation of 1/4.
    variation = known.spread / known.values**2
    assert variation[:50].mean() == pytest.approx(0.25, abs=4 * variation[:50].std() / 10)
    assert variation[50:].mean() < 0.002
    same = nb.read_reference(cells, cell_type="type", donor="donor")
    np.testing.assert_allclose(same.error, known.error)
    by_symbol = pd.DataFrame(known.values @ [[0.3, 0.5], [0.7, 0.5]], cells.var["symbol"])
    assert gather(by_symbol, reference=known).expression.shape == (100, 2)


@pytest.mark.parametrize(
    ("options", "logged", "cause"),
    [
        ({}, False, "holds 2,400 cells. Give --cell-type .* type, donor"),
        ({"cell_type": "type", "donor": "who"}, False, "no column 'who'. Give --donor"),
        ({"cell_type": "type"}, True, "raw counts"),
    ],
)
def test_cells_that_cannot_be_read_are_refused(cells, tmp_path, options, logged, cause):
    anndata.AnnData(cells.X.log1p() if logged else cells.X, cells.obs).write_h5ad(
        tmp_path / "c.h5ad"
    )
    with pytest.raises(nb.InputError, match=f"c.h5ad: .*{cause}"):
        nb.read_reference(tmp_path / "c.h5ad", **options)
