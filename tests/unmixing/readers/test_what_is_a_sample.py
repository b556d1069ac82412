"""Columns that are no samples, rows that are no genes, and marks between thousands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nobias_ppl as nb

CASES = Path(__file__).parents[2] / "cases"
N = 300
rng = np.random.default_rng(0)
LENGTH = rng.lognormal(7.5, 0.8, N).round()
# Longer genes have more reads, as in real counts.
PROFILES = LENGTH[:, None] / 10 * rng.lognormal(0, 1.2, (N, 1)) * rng.lognormal(0, 0.8, (N, 3))
MEANS = PROFILES @ rng.dirichlet(np.ones(3), 8).T * rng.uniform(0.5, 2, 8)
GENES = pd.Index([f"G{i}" for i in range(N)], name="gene")
SERIES = pd.DataFrame(rng.poisson(MEANS), GENES, [f"S{j}" for j in range(8)])
NAMED = SERIES.set_axis(["liver", "brain", "lung", "heart", "gut", "skin", "bone", "eye"], axis=1)
START, P = rng.integers(10**4, 10**8, N), rng.random(N)
COUNTS, LEVEL = SERIES.to_numpy(), SERIES.to_numpy().mean(axis=1)
ANNOTATION = {
    "start|End|txStart|Gene start (bp)|pos|TSS|entrezgene_id|id|gene_id": START,
    "Length|len|width|gene_length|effective_length|size|bp|cds_len": LENGTH,
    "GC|gc_content|percentage_gene_gc_content|GC%": rng.uniform(30, 70, N).round(2),
    "chr|chromosome_name|n_exons|exon_count|version|cluster": rng.integers(1, 23, N),
    "strand": rng.choice([-1, 1], N),
    "index|rank|row": np.arange(N),
    "pvalue|P.Value|adj.P.Val|padj|FDR|S1.Detection Pval|score": np.where(P < 0.1, np.nan, P),
    "logFC|log2FoldChange|stat": rng.normal(size=N),
    "Total|sum|row_sum|total_counts": COUNTS.sum(axis=1),
    "mean|Average|avg_expr": LEVEL.round(),
    "mean_treated": COUNTS[:, 4:].mean(axis=1).round(1),
    "baseMean": (COUNTS / COUNTS.mean(axis=0)).mean(axis=1) * LEVEL.mean(),
    "AveExpr|logCPM": np.log2(LEVEL + 1),
    "median": np.median(COUNTS, axis=1),
    "max": COUNTS.max(axis=1),
    "SD": COUNTS.std(axis=1, ddof=1).round(2),
    "variance": COUNTS.var(axis=1),
    "CV": COUNTS.std(axis=1) / LEVEL,
}
ANOTHER, FAILED = rng.poisson(PROFILES[:, 0]), rng.poisson(LEVEL / LEVEL.sum() * 100)
SAMPLES = {
    "start|end|LEN|GC|Total_RNA|MAX_KO|index_case|S99": ANOTHER,
    "pool|pooled|control": rng.poisson(MEANS.sum(axis=1)),
    "pooled_in_silico": COUNTS.sum(axis=1),
    "S9|blank": FAILED,
}


def each(columns):
    return [pytest.param(n, v, id=n) for names, v in columns.items() for n in names.split("|")]


@pytest.fixture
def read(tmp_path):
    def read(table, **options):
        text = table if isinstance(table, str) else table.to_csv()
        (tmp_path / "counts.csv").write_text(text)
        return nb.read_expression(tmp_path / "counts.csv", **options)

    return read


def assert_is_the_matrix(expression):
    np.testing.assert_allclose(expression.values * expression.library_sizes / 1e6, COUNTS)


@pytest.mark.parametrize(("name", "values"), each(ANNOTATION))
def test_annotation_is_dropped_and_named(read, name, values):
    for table in (SERIES, NAMED):
        expression = read(table.assign(**{name: values}))
        assert_is_the_matrix(expression)
        assert name in expression.notes[0]


def test_all_the_annotation_at_once(read):
    assert_is_the_matrix(read(SERIES.assign(**{p.id: p.values[1] for p in each(ANNOTATION)})))


@pytest.mark.parametrize(("name", "values"), each(SAMPLES))
def test_samples_are_kept_whatever_their_names(read, name, values):
    for table in (SERIES, NAMED):
        assert read(table.assign(**{name: values})).samples == [*table, name]


DOUBTFUL = {
    "von|S9": START,
    "laenge": LENGTH,
    "wert": P,
    "Gesamt": COUNTS.sum(axis=1),
    "Mittel": LEVEL.round(),
    "gene_length|mean": ANOTHER,
}


@pytest.mark.parametrize(("name", "values"), each(DOUBTFUL))
def test_where_name_and_values_disagree_the_user_decides(read, name, values):
    table = SERIES.assign(**{name: values})
    with pytest.raises(nb.InputError, match=f"counts.csv.*'{name}'.*--keep.*--drop"):
        read(table)
    assert read(table, keep=name).samples[-1] == name
    assert_is_the_matrix(read(table, drop=[name]))


def test_counts_are_preferred_to_other_measures_of_the_same_samples(read):
    tpm = SERIES.div(LENGTH, axis=0).add_suffix("_TPM")
    assert_is_the_matrix(read(tpm.join(SERIES.add_suffix("_count"))))


def with_row(name, values):
    return pd.concat([SERIES, pd.DataFrame([values], [name], SERIES.columns)])


@pytest.mark.parametrize(
    "name", ["Total", "TOTAL READS", "library_size", "", "Unassigned_NoFeatures"]
)
def test_tally_rows_are_dropped(read, name):
    assert_is_the_matrix(read(with_row(name, COUNTS.sum(axis=0))))


def test_rows_are_judged_by_name_and_values(read):
    assert read(with_row("MAX", COUNTS[0])).genes[-1] == "MAX"
    assert_is_the_matrix(read(with_row("MAX", COUNTS.max(axis=0))))
    for name, values in (("Summe", COUNTS.sum(axis=0)), ("Total", COUNTS[0])):
        with pytest.raises(nb.InputError, match=f"row '{name}'.*--keep.*--drop"):
            read(with_row(name, values))
        assert read(with_row(name, values), keep=name).genes[-1] == name
        assert_is_the_matrix(read(with_row(name, values), drop=name))


@pytest.mark.parametrize("separator", ";\t,")
@pytest.mark.parametrize("mark", ".,' ")
def test_thousands_are_never_decimals(read, separator, mark):
    assert_is_the_matrix(
        read(SERIES.map(lambda n: f"{n:,}".replace(",", mark)).to_csv(sep=separator))
    )


def test_a_late_point_between_thousands_is_refused(read):
    text = "gene;a;b\n" + "".join(f"g{i};{i};7\n" for i in range(600)) + "z;1.234;5.678\n"
    with pytest.raises(nb.InputError, match="'1.234' could mark decimals or thousands"):
        read(text)


@pytest.mark.parametrize("form", ["%.3f", "%g"])
def test_three_decimals_are_not_thousands(read, form):
    table = (SERIES / 1000 + 1).round(3)
    np.testing.assert_allclose(
        read(table.to_csv(sep=";", float_format=form), scale="linear").values, table
    )


@pytest.mark.parametrize("write", [pd.DataFrame.to_excel, pd.DataFrame.to_parquet])
def test_workbooks_and_parquet(tmp_path, write):
    write(SERIES.assign(start=START), tmp_path / "counts.xlsx")
    expression = nb.read_expression(tmp_path / "counts.xlsx")
    assert_is_the_matrix(expression)
    assert expression.genes == list(GENES)


@pytest.mark.parametrize(("lines", "length"), [(5, 2**20), (2000, 10)])
def test_a_series_matrix_may_have_any_length_of_header(read, lines, length):
    header = f'!Sample_description\t"{"x" * length}"\n' * lines + "!series_matrix_table_begin\n"
    assert_is_the_matrix(read(header + SERIES.to_csv(sep="\t") + "!series_matrix_table_end\n"))


def test_a_reference_may_have_one_column(read):
    assert read(NAMED[["liver"]].assign(length=LENGTH)).samples == ["liver"]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("illumina_pvalue_columns/non_normalized.txt", (200, 18)),
        ("tally_rows_one_underscore/counts.tsv", (200, 18)),
        ("tally_rows_one_underscore/counts_old_htseq.tsv", (200, 18)),
        ("numeric_annotation_columns/counts.csv", (200, 18)),
        ("hash_gene_header/counts.tsv", (200, 18)),
        ("de_results_columns/complete.txt", (60, 6)),
        ("samples_named_like_annotation/counts.csv", (300, 6)),
        ("failed_library/counts.csv", (400, 18)),
        ("ballgown_cov_and_fpkm/table.csv", (250, 10)),
        ("cuffdiff_confidence_bounds/table.tsv", (250, 10)),
        ("tally_rows_renamed_by_r/counts.csv", (120, 6)),
    ],
)
def test_layouts_of_other_programs(name, shape):
    assert nb.read_expression(CASES / name).shape == shape


def test_three_spellings_of_one_matrix_agree():
    names = ("gc_column", "thousands_points", "htseq_capital_letter")
    first, *others = (nb.read_expression(CASES / name / "counts.csv") for name in names)
    assert (first.shape, first.scale) == ((400, 18), "counts")
    for other in others:
        np.testing.assert_array_equal(other.values, first.values)


def test_one_sample_in_six_measures_is_refused():
    with pytest.raises(nb.InputError, match="this is one sample, quantified six ways"):
        nb.read_expression(CASES / "star_single_sample/one_sample.tsv")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("samples_dropped_as_second_measure/matrix.csv", "'D1_COV' is named like.*--keep"),
        ("log10_matrix_taken_for_linear/matrix.csv", "look logged.*--scale log10"),
        ("wrong_worksheet_read/experiment.xlsx", "worksheet 'counts'.*'n.d.' in line 11"),
    ],
)
def test_what_the_file_does_not_settle_is_refused(name, cause):
    with pytest.raises(nb.InputError, match=cause):
        nb.read_expression(CASES / name)


@pytest.mark.parametrize("suffix", ["_cov", "_norm", "_TPM"])
def test_other_samples_are_not_dropped_as_second_measures(read, suffix):
    others = SERIES.iloc[:, 4:].set_axis(SERIES.columns[:4] + suffix, axis=1) / 3
    with pytest.raises(nb.InputError, match=f"'S0{suffix}' is named like a second measure"):
        read(SERIES.iloc[:, :4].join(others))


def test_bounds_are_dropped_and_doses_are_kept(read):
    bounds = [(SERIES * k).add_suffix(end) for k, end in ((0.8, "_lower"), (1.2, "_upper"))]
    assert_is_the_matrix(read(SERIES.join(bounds)))
    doses = ["A", "A_low", "A_high", "B", "B_low", "B_high", "C", "C_low"]
    assert read((SERIES / SERIES.sum() * 1e6).set_axis(doses, axis=1)).samples == doses


@pytest.mark.parametrize("heading", ["", "X", "Unnamed: 0", "id", "No."])
@pytest.mark.parametrize("names", ["GeneID", "entrez_id"])
def test_row_numbers_are_not_the_names_of_genes(read, heading, names):
    table = SERIES.set_axis(pd.Index(START, name=names)).reset_index().rename_axis(heading)
    expression = read(table)
    assert expression.genes == list(map(str, START))
    assert_is_the_matrix(expression)


def test_entrez_ids_follow_row_numbers():
    path = CASES / "row_numbers_before_entrez_ids/counts.csv"
    assert nb.read_expression(path).genes[:3] == ["10", "31", "96"]


def test_estimated_counts_are_normalised_or_named(read):
    path = CASES / "fractional_counts_uneven_depth/counts.tsv"
    np.testing.assert_allclose(nb.read_expression(path).values.sum(axis=0), 1e6)
    (warning,) = read(SERIES * np.arange(1, 9) ** 2 + 0.25).warnings
    assert "--scale counts" in warning


def test_log10_is_undone_and_does_not_pass_for_log2(read):
    logs = np.log10(SERIES + 1)
    np.testing.assert_allclose(read(logs, scale="log10").values, SERIES + 1)
    assert "--scale log10" in read(logs, scale="log2").warnings[0]


def test_the_names_are_found_wherever_they_stand(read):
    numbered = SERIES.assign(GeneID=START, **{"": range(N)})
    for table, genes in (
        (numbered, list(map(str, START))),
        (SERIES.reset_index().assign(status="OK")[["status", *SERIES, "gene"]], list(GENES)),
    ):
        expression = read(table.to_csv(index=False))
        assert expression.genes == genes
        assert_is_the_matrix(expression)
