"""The manual's code blocks, run in order as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nobias_ppl as nb

DOCS = Path(__file__).parents[1] / "docs"
NEEDS_MORE = re.compile(r"uv run|blood\.csv|bulk\.csv")
"""Blocks that need a clone or the reader's own files."""
PAGES = [
    pytest.param("extending", marks=pytest.mark.examples),
    *(
        pytest.param(page, marks=pytest.mark.slow)
        for page in (
            "classifier",
            "conditions",
            "residence",
            "results",
            "tutorial",
            "unmixing",
            "unmixing_models",
        )
    ),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text, names = (DOCS / f"{page}.md").read_text("utf-8"), {}
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(blocks) > 1
    for language, code in (block for block in blocks if not NEEDS_MORE.search(block[1])):
        if language == "python":
            exec(code, names)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


def test_the_api_reference_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (DOCS / "api.md").read_text("utf-8")))
    assert [name for name in nb.__all__ if getattr(nb, name) and name not in listed] == []


def test_every_link_within_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md"), *DOCS.parent.glob("samplers/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
