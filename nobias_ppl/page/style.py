"""The look of every figure, whatever the user's matplotlib settings, and how figures are saved."""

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
    "savefig.dpi": 140,
    "font.size": 9.5,
    "axes.titlesize": 10,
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
        figure.set_layout_engine(None)
    figure.savefig(f"{stem}.svg", metadata={"Date": None})
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None}, dpi=300)
    figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 3})
    return Path(f"{stem}.png")


def _plain_log_ticks(axis: Axis) -> None:
    """Matplotlib labels a log axis in mathtext, which is switched off."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    if decades < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif decades < 2.7:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3) if decades > 1.3 else (1, 2, 5)))
    axis.set_major_formatter(lambda value, _: f"{value:.4g}" if value < 1e4 else f"{value:,.0f}")
    axis.set_minor_locator(ticker.NullLocator())
