"""Units of length and time, as tracking programs spell them."""

import re

MICROMETRES = {"um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "min": 60.0, "h": 3600.0}

# `\xb5` is how the text reader shows the micro sign of a file saved in a Windows code page.
_MICRO = r"(u|µ|μ|\\xb5|\\u00b5|âµ|micro)"
_SPELLINGS = {
    "um": rf"{_MICRO}(m|meters?|metres?)|microns?",
    "nm": r"nm|nanomet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "inch": r"inch(es)?",
    "m": r"m|met(er|re)s?",
    "px": r"px|pxl|pix|pixels?",
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|milliseconds?",
    "us": rf"{_MICRO}(s|secs?|seconds?)",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "frame": r"frames?",
}


def parse_unit(text: str | None) -> str | None:
    """A key of ``MICROMETRES`` or ``SECONDS``, ``"px"``, ``"inch"``, ``"frame"`` or None."""
    bare = (text or "").strip(" ()[]").lower()
    return next((unit for unit, known in _SPELLINGS.items() if re.fullmatch(known, bare)), None)


def show_unit(unit: str) -> str:
    return {"um": "µm", "us": "µs", "px": "pixels", "inch": "inches", "frame": "frames"}.get(
        unit, unit
    )
