"""Saving a figure three times at a journal's resolution is most of a report's cost."""

from pathlib import Path

import pytest

from nobias_ppl.page import html


@pytest.fixture
def draft_figures(monkeypatch):
    """Each figure is still drawn, but once, small, and without a layout."""

    def save(figure, stem):
        figure.set_layout_engine(None)
        figure.savefig(f"{stem}.png", dpi=25)
        return Path(f"{stem}.png")

    monkeypatch.setattr(html, "save_figure", save)
