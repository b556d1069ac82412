"""The look of every figure, whatever the user's matplotlib settings, and how figures are saved."""

import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a user's name stays a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "nobias",  # The same result gives the same files.
    "pdf.fonttype": 42,  # Text stays editable, as journals ask.
    "figure.dpi": 300,
    "text.hinting": "none",  # Text then has one width, in the layout and in every format.
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def report_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save_figure(figure: Figure, stem: Path) -> Path:
    """Write ``stem.png``, ``stem.svg`` and ``stem.pdf``, and return the first."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatter):
                _plain_log_ticks(axis)
    # Lay out once. Left to itself, each save would first draw the whole figure to do that.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        if _wrap_titles(figure):
            engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(f"{stem}.svg", metadata={"Date": None})
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 3})
    return Path(f"{stem}.png")


def _wrap_titles(figure: Figure) -> bool:
    """Break each title that is wider than its panel, which the layout leaves to overlap."""
    wrapped = False
    for axes in (axes for axes in figure.axes if axes.get_title()):
        title, room = axes.get_title(), axes.get_window_extent().width
        if (excess := axes.title.get_window_extent().width / room) > 1:
            letters = max(int(0.92 * max(map(len, title.splitlines())) / excess), 8)
            # A state's name parts best between what it is and its number.
            lines = re.sub("([,:]) (?=D [<=])", r"\1\n", title).splitlines()
            axes.title.set_text("\n".join(textwrap.fill(line, letters) for line in lines))
            wrapped = True
    return wrapped


def _plain_log_ticks(axis: Axis) -> None:
    """Matplotlib labels a log axis in mathtext, which is switched off."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    if decades < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif decades < 2.7:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3) if decades > 1.3 else (1, 2, 5)))
    axis.set_major_formatter(lambda value, _: f"{value:.4g}" if value < 1e4 else f"{value:,.0f}")
    axis.set_minor_locator(ticker.NullLocator())
