"""Tracks from the text report of MOSAIC's Particle Tracker. Its CSV is an ordinary table."""

import io
import re

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import to_numbers
from nobias_ppl.files.source import Source, open_bytes
from nobias_ppl.tracks.data import Origin
from nobias_ppl.tracks.readers.parsed_file import Export


def is_mosaic_report(source: Source) -> bool:
    return source.head.startswith(b"%") and (
        b"%% Trajectory " in source.head or b"%% Trajectory " in source.tail
    )


def parse_mosaic_report(source: Source) -> Export:
    """Each track is a line ``%% Trajectory N`` and then rows of frame, x, y and more.

    The report names the image's unit, but holds pixels whatever that is.
    """
    rows, track, has_z = {}, None, False
    with open_bytes(source.path) as stream:
        lines = io.TextIOWrapper(stream, encoding="utf-8", errors="backslashreplace")
        for number, line in enumerate(lines, 1):
            if found := re.match(r"%% Trajectory (\d+)", line):
                track = found[1]
            elif line.startswith("%"):
                has_z |= "z coordinate" in line
            elif track is not None and (cells := line.replace(",", ".").split()):
                if len(cells) < 3 + has_z:
                    raise InputError(f"line {number} is cut short. Save the report again.")
                rows[number] = [track, *cells[: 3 + has_z], *[""] * (not has_z)]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["track", "frame", "x", "y", "z"])
    for name in table.columns[1:]:
        table[name] = to_numbers(table[name], ".", f"column {name!r}")
    return Export("mosaic_report", table, {"x": "px"}, origin=Origin(pixel=0.5))
