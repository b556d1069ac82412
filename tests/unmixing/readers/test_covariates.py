"""Numbers and levels as people type them into a sample sheet."""

import pandas as pd
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.covariates import read_covariates


def read(cells):
    sheet = pd.DataFrame({"sample": list("abcd"), "Dose": cells.split("|")})
    return read_covariates(sheet, list("abcd"), ["dose"])[0]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("0|0,5|1,000|2", [0, 0.5, 1, 2]),
        ("0|0.5|1,000|2", [0, 0.5, 1000, 2]),
        ("0|100|1,000|1,000,000", [0, 100, 1000, 1e6]),
        ("0|100|1 000|1'500", [0, 100, 1000, 1500]),
        ("0|1|1.125|2", [0, 1, 1.125, 2]),
    ],
)
def test_marks_that_the_column_settles(cells, numbers):
    assert list(read(cells).values) == numbers


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("0|100|500|1,000", "'1,000' could stand for decimals or thousands"),
        ("0|100|500|1.000", "'1.000' could stand for decimals or thousands"),
        ("well|well|ill|Ill", "'ill' and 'Ill' differ only in letter case"),
        ("well|well.|ill|ill", "'well' and 'well.' differ only"),
        ("<1|2|5|10", "holds numbers, but also '<1'"),
        ("well|well|ill|#REF!", "#REF!, a spreadsheet's error"),
    ],
)
def test_doubts_are_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        read(cells)


@pytest.mark.parametrize("cells", ["a b|a\u00a0b|c| c", "1|1.00|2|2.0", "\u00e9|e\u0301|c|c"])
def test_spellings_that_look_alike_are_one_level(cells):
    assert list(read(cells).values) == [0, 0, 1, 1]
