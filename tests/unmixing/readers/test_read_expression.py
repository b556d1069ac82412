"""Expression files as programs and people write them, and what is refused."""

import gzip

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import nobias_ppl as nb

VALUES = np.array([[120.5, 80.25, 3.5], [0.0, 1500.75, 42.0], [7.5, 9.0, 610.5]])
PLAIN = "gene,a,b,c\nTP53,120.5,80.25,3.5\nNA,0,1500.75,42\nMYC,7.5,9,610.5\n"
TABS = PLAIN.replace(",", "\t")
ROWS = TABS.splitlines()


def with_column(name, cells):
    lines = zip(ROWS, [name, *cells], strict=True)
    return "".join(row.replace("\t", f"\t{cell}\t", 1) + "\n" for row, cell in lines)


def series_matrix(table):
    top = '!Series_title\t"A study"\n!Sample_title\t"1"\t"2"\t"3"\n\n!series_matrix_table_begin\n'
    return f"{top}{table}!series_matrix_table_end\n"


FORMS = {
    "plain": PLAIN,
    "tabs": TABS,
    "spaces": PLAIN.replace(",", "  "),
    "R's short header": TABS.removeprefix("gene\t"),
    "blank corner": PLAIN.removeprefix("gene"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "title, BOM and CRLF": "\ufeffMy mixtures,,,\r\n\r\n" + PLAIN.replace("\n", "\r\n") + ",,,\r\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "row numbers": "".join(f"{i or ''}\t{row}\n" for i, row in enumerate(ROWS)),
    "names last": "".join("{2}\t{0}\n".format(*row.partition("\t")) for row in ROWS),
    "symbols": with_column("HGNC", ["x", "", "z"]),
    "Entrez numbers": with_column("Entrez ID", [7157, 1, 4609]),
    "featureCounts": "# Program:featureCounts\n" + with_column("Chr\tLength", ["1;1\t90"] * 3),
    "HTSeq tally": TABS + "__no_feature\t5\t6\t7\n",
    "GEO": series_matrix(TABS.replace("gene", '"ID_REF"')),
    "GCT 1.2": "#1.2\n3\t3\n" + with_column("Description", ["na", 5, 6]),
    "GCT 1.3": "#1.3\n3\t3\t1\t1\n"
    + with_column("rank", [1, 2, 3]).replace("TP53", "dose\tna\t1\t2\t3\nTP53"),
}


def read(folder, text, **options):
    path = folder / "matrix.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return nb.read_expression(path, **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(tmp_path, form):
    for content in (FORMS[form], gzip.compress(FORMS[form].encode())):
        expression = read(tmp_path, content)
        np.testing.assert_array_equal(expression.values, VALUES)
        assert (expression.genes, expression.samples) == (["TP53", "NA", "MYC"], ["a", "b", "c"])


def test_h5ad_is_transposed_and_its_layers_are_offered(tmp_path):
    data = anndata.AnnData(pd.DataFrame(VALUES.T, list("abc"), ["TP53", "NA", "MYC"]))
    data.layers["doubled"] = sparse.csr_matrix(2 * VALUES.T)
    data.write_h5ad(path := tmp_path / "cells.h5ad")
    assert nb.read_expression(path).samples == ["a", "b", "c"]
    np.testing.assert_array_equal(nb.read_expression(path, layer="doubled").values, 2 * VALUES)
    with pytest.raises(nb.InputError, match="doubled"):
        nb.read_expression(path, layer="counts")
    with pytest.raises(nb.InputError, match="not a whole h5ad"):
        read(tmp_path, path.read_bytes()[:3000])


def test_a_small_h5ad_cannot_claim_a_huge_matrix(tmp_path):
    anndata.AnnData(sparse.csr_matrix((4000, 60_000))).write_h5ad(tmp_path / "huge.h5ad")
    with pytest.raises(nb.InputError, match="limits"):
        nb.read_expression(tmp_path / "huge.h5ad")


def test_counts_are_normalised_for_depth(tmp_path):
    expression = read(tmp_path, "gene,a,b\nx,10,100\ny,30,300\n")
    assert expression.scale == "counts"
    np.testing.assert_allclose(expression.values, [[250_000] * 2, [750_000] * 2])


def test_logs_must_be_declared(tmp_path):
    text = pd.DataFrame(np.log2(VALUES + 1.5), list("xyz"), list("abc")).to_csv()
    with pytest.raises(nb.InputError, match="look logged.*--scale"):
        read(tmp_path, text)
    np.testing.assert_allclose(read(tmp_path, text, scale="log2").values, VALUES + 1.5)


def test_a_few_negatives_pass_only_as_declared_noise(tmp_path):
    text = PLAIN.replace(",0,", ",-2,")
    with pytest.raises(nb.InputError, match="negative"):
        read(tmp_path, text)
    assert "negative" in read(tmp_path, text, scale="linear").warnings[0]


BAD = {
    "empty": "",
    "missing.*'MYC'.*'b'": PLAIN.replace(",9,", ",NA,"),
    "'low' in line 4": PLAIN.replace(",9,", ",low,"),
    "'inf' in line 4": PLAIN.replace(",9,", ",inf,"),
    "z-scored": "gene,a,b,c\nx,-1,0.1,0.9\ny,1.2,-0.4,-0.8\n",
    "empty table": series_matrix('"ID_REF"\t"GSM1"\t"GSM2"\n'),
    "series matrix is truncated": series_matrix(TABS)[:-30],
    "promises 9 genes": "#1.2\n9\t3\n" + with_column("Description", "xyz"),
    "should name the samples": PLAIN.partition("\n")[2],
    "could be a sample": "a,b,c\n1.5,2,3\n4.5,5,6\n",
    "'b' has no expression": "gene,a,b,c\nx,1,0,3\ny,4,0,6\n",
    "workbook that is damaged": b"PK\x03\x04\x00\x00",
    "Matrix Market": "%%MatrixMarket matrix coordinate integer general\n3 2 1\n1 1 4\n",
    "not UTF-8 text": PLAIN.encode("utf-16"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_get_the_cause(tmp_path, cause):
    with pytest.raises(nb.InputError, match=f"matrix.txt.*{cause}"):
        read(tmp_path, BAD[cause])


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    form=st.sampled_from(sorted(FORMS)),
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 12), st.text('\t,;\n"#!-.e019 x', max_size=4)),
        max_size=3,
    ),
)
def test_a_damaged_file_gives_a_matrix_or_our_own_error(tmp_path, form, edits):
    text = FORMS[form]
    for where, length, new in edits:
        at = int(where * len(text))
        text = text[:at] + new + text[at + length :]
    try:
        expression = read(tmp_path, text)
    except nb.InputError:
        return
    assert expression.shape == (len(expression.genes), len(expression.samples))
    assert np.isfinite(expression.values).all()


@pytest.mark.parametrize(
    ("name", "scale", "shape"),
    [
        ("GSE39870_series_matrix.txt", "log2", (22277, 6)),
        ("all_aml_train.gct", None, (5857, 38)),
        ("featureCounts.txt", None, (1378, 6)),
        ("multi_tissue_rpkm.csv.gz", None, (28745, 10)),
    ],
)
def test_real_files(shared, name, scale, shape):
    assert nb.read_expression(shared / "data/expression" / name, scale).shape == shape


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("GSE99709_series_matrix.txt.gz", "empty table"),
        ("10x_pbmc68k_reduced.h5ad", "z-scored"),
        ("GSE39870_series_matrix.txt", "look logged"),
    ],
)
def test_real_files_that_are_refused(shared, name, cause):
    with pytest.raises(nb.InputError, match=cause):
        nb.read_expression(shared / "data/expression" / name)
