"""What a report says, apart from how the page shows it. Every string is plain text, never HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which survive colour blindness, then some of Paul Tol's.
_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"),
    *("#56b4e9", "#332288", "#999933", "#882255", "#666666"),
)
COLUMN_WIDTHS = (89 / 25.4, 136 / 25.4, 183 / 25.4)
"""One, one and a half, and two columns of a journal, in inches."""


@dataclass(frozen=True)
class Plot:
    """A figure, saved as ``figures/NAME.png``, ``.svg`` and ``.pdf``.

    The caption says how to read it. ``data`` holds its numbers, for ``figures/NAME.csv``.
    """

    name: str
    figure: "Figure"
    caption: str
    data: "pd.DataFrame | None" = None


@dataclass(frozen=True)
class Link:
    """Text that leads to a file. ``path`` is relative to the page, with forward slashes."""

    text: str
    path: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Highlight:
    """A number that is shown large on the first screen, such as the bound fraction."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """With ``swatches``, row ``i`` starts with a patch of ``color(i)``."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    caption: str = ""
    swatches: bool = False


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, tables and plots, in the order given.

    A ``folded`` section shows only its heading until the reader opens it.
    """

    title: str
    items: Sequence[str | Table | Plot]
    folded: bool = False


@dataclass(frozen=True)
class Content:
    """A whole report. The page adds the summary's warnings, notes and provenance.

    Attributes:
        title: the heading.
        answer: the result in a sentence or two.
        tables: the result in numbers, shown under the answer and the warnings.
        sections: the figures.
        methods: a paragraph for a paper.
        highlights: the few numbers that most readers came for.
        references: the papers that the methods cite.
    """

    title: str
    answer: str
    tables: Sequence[Table]
    sections: Sequence[Section]
    methods: str
    highlights: Sequence[Highlight] = ()
    references: Sequence[str] = ()


def color(index: int) -> str:
    """The colour of a state, factor or condition, the same in every figure and table."""
    return _COLORS[index % len(_COLORS)]


def new_figure(width: float = 9.0, height: float = 3.4) -> "Figure":
    """A figure that pyplot does not know of, in the narrowest journal column that holds it.

    The size is in units of which the page, and two columns, have nine across.
    """
    from matplotlib.figure import Figure  # A run without a report only formats numbers here.

    unit = COLUMN_WIDTHS[-1] / 9
    column = next((w for w in COLUMN_WIDTHS if w >= width * unit), COLUMN_WIDTHS[-1])
    return Figure(figsize=(column, height * unit), layout="constrained")


def number(value: float | None, digits: int = 3) -> str:
    """A number to so many significant digits. None stands for infinity, as in summary.json."""
    if value is None or np.isinf(value):
        return "∞"
    if value != 0 and not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits - 1}e}"
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")


def estimate(value: Mapping[str, float | None] | None, scale: float = 1.0) -> str:
    """An estimate of summary.json as ``mean (lower to upper)``."""
    if value is None:
        return "∞"
    mean, lower, upper = (
        number(None if (bound := value[key]) is None else bound * scale)
        for key in ("mean", "lower", "upper")
    )
    return mean if lower == upper else f"{mean} ({lower} to {upper})"
