"""Tracks from MTrackJ's data file. Its table of points is an ordinary table."""

import io

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import to_numbers
from nobias_ppl.files.source import Source
from nobias_ppl.tracks.readers.parsed_file import Export


def is_mtrackj(source: Source) -> bool:
    first = source.head[:100].removeprefix(b"\xef\xbb\xbf").lstrip()
    return first.startswith(b"MTrackJ ") and b"Data File" in first


def parse_mtrackj(source: Source) -> Export:
    """Lines ``Cluster N`` and ``Track N`` head lines of ``Point N x y z frame channel``."""
    if b"End of MTrackJ Data File" not in source.tail:
        raise InputError("the MTrackJ file is truncated. Save it again.")
    rows, within = {}, {"Cluster": "1", "Track": ""}
    with source.open() as stream:
        for number, line in enumerate(io.TextIOWrapper(stream, "utf-8", "backslashreplace"), 1):
            kind, *cells = line.split() or [""]
            if kind in within and cells:
                within[kind] = cells[0]
            elif kind == "Point":
                if len(cells) < 5:
                    raise InputError(f"line {number} is cut short. Save the file again.")
                rows[number] = [*within.values(), *cells[1:5]]
    names = ["cluster", "track", "x", "y", "z", "frame"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=names)
    for name in names[2:]:
        table[name] = to_numbers(table[name], ".", f"column {name!r}")
    if (clusters := table.pop("cluster")).nunique() > 1:
        table["track"] = clusters + ":" + table["track"]
    return Export("mtrackj_mdf", table)
