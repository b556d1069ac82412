"""One self-contained ``report.html``, with its figures and their numbers."""

import base64
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.page.content import Content, Link, Plot, Table, color, number
from nobias_ppl.page.convergence import shortfall
from nobias_ppl.page.style import report_style, save_figure


def write_page(
    folder: str | Path, describe: Callable[[], Content], summary: dict[str, Any]
) -> Path:
    """Write ``report.html`` and ``figures/`` into ``folder``, and return the page's path.

    Args:
        describe: makes the page's text and figures, in the report's style.
        summary: as stored in ``summary.json``.
    """
    figures = Path(folder) / "figures"
    figures.mkdir(parents=True, exist_ok=True)
    images = {}
    with report_style():
        content = describe()
        for section in content.sections:
            for plot in (item for item in section.items if isinstance(item, Plot)):
                picture = save_figure(plot.figure, figures / plot.name)
                images[plot.name] = base64.b64encode(picture.read_bytes()).decode()
                if plot.data is not None:
                    write_csv(plot.data, figures / f"{plot.name}.csv")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["link"] = lambda item: isinstance(item, Link)
    environment.tests["plot"] = lambda item: isinstance(item, Plot)
    environment.tests["table"] = lambda item: isinstance(item, Table)
    template = environment.from_string(
        files("nobias_ppl.page").joinpath("page.html").read_text("utf-8")
    )
    page = Path(folder) / "report.html"
    failure, warnings = shortfall(summary)
    html = template.render(
        content=content,
        images=images,
        color=color,
        failure=failure,
        warnings=warnings,
        notes=summary.get("notes", []),
        record=_record(summary),
    )
    page.write_text(html, encoding="utf-8", errors="backslashreplace")
    return page


def _record(summary: dict[str, Any]) -> dict[str, str]:
    """What it takes to judge the run and to repeat it."""
    record = {}
    if checks := summary.get("diagnostics"):
        record["Largest R-hat"] = f"{number(checks['max_rhat'], 4)} (target: at most 1.01)"
        record["Smallest bulk ESS"] = f"{number(checks['min_ess_bulk'])} (target: at least 400)"
        record["Sweeps, all chains"] = f"{checks['sweeps']:,}"
        record["Sampling time"] = f"{number(checks['sampling_seconds'])} s"
    settings = summary.get("settings") or {}
    stated = {name: value for name, value in settings.items() if value is not None}
    rest = {
        "Settings": ", ".join(
            f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in stated.items()
        ),
        "Seed": summary.get("seed"),
        "Input checksum (SHA-256)": summary.get("input_checksum"),
        "nobias_ppl version": summary.get("package_version"),
    }
    return record | {name: str(value) for name, value in rest.items() if value not in (None, "")}
