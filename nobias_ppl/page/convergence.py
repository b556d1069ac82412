"""What a page and the terminal say of a run that fell short."""

from collections.abc import Mapping
from typing import Any

_OPENING = "The run did not converge"


def unsettled(summary: Mapping[str, Any]) -> list[str]:
    """The names of the quantities that did not converge. Early formats do not record them."""
    return (summary.get("diagnostics") or {}).get("unsettled", [])


def shortfall(summary: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Which numbers are unsettled, or nothing for a run that converged, and the other warnings."""
    warnings = list(summary.get("warnings", []))
    if summary.get("converged", True):
        return "", warnings
    text = next((warning for warning in warnings if warning.startswith(_OPENING)), f"{_OPENING}.")
    others = [warning for warning in warnings if warning != text]
    if not (names := unsettled(summary)):
        text += " Take all its numbers as provisional."
    elif "unsettled" not in text:
        text += f" These are unsettled: {', '.join(names)}."
        text += " The other numbers can be used." * ("diverging" not in names)
    return text, others
