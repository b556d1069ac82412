"""Tracks from MTrackJ's data file. Its table of points is an ordinary table."""

import io

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import to_numbers
from nobias_ppl.files.source import Source
from nobias_ppl.tracks.data import Origin
from nobias_ppl.tracks.readers.parsed_file import Export, count


def is_mtrackj(source: Source) -> bool:
    first = source.head[:100].removeprefix(b"\xef\xbb\xbf").lstrip()
    return first.startswith(b"MTrackJ ") and b"Data File" in first


def parse_mtrackj(source: Source) -> Export:
    """Lines ``Cluster N`` and ``Track N colour shown`` head lines ``Point N x y z frame channel``.

    A line ``Offset x y z frame channel`` is added to every point.
    """
    if b"End of MTrackJ Data File" not in source.tail:
        raise InputError("the MTrackJ file is truncated. Save it again.")
    rows, offsets, cluster, track, shown, hidden = {}, {}, "1", "", True, 0
    with source.open() as stream:
        for number, line in enumerate(io.TextIOWrapper(stream, "utf-8", "backslashreplace"), 1):
            kind, *cells = line.split() or [""]
            if len(cells) < {"Cluster": 1, "Track": 1, "Point": 5, "Offset": 5}.get(kind, 0):
                raise InputError(f"line {number} is cut short. Save the file again.")
            if kind == "Cluster":
                cluster = cells[0]
            elif kind == "Track":
                track, shown = cells[0], cells[-1].lower() != "false"
                hidden += not shown
            elif kind == "Offset":
                offsets[number] = cells[:5]
            elif kind == "Point" and shown:
                rows[number] = [cluster, track, *[*cells, "1"][1:6]]
    names = ["x", "y", "z", "frame", "channel"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["cluster", "track", *names])
    offset = pd.DataFrame.from_dict(offsets, orient="index", columns=names)
    for name in names:
        shift = to_numbers(offset[name], ".", "Offset").sum()
        table[name] = to_numbers(table[name], ".", f"column {name!r}") + shift
    if (clusters := table.pop("cluster")).nunique() > 1:
        table["track"] = clusters + ":" + table["track"]
    notes = [f"Left out {count(hidden, 'track')} that MTrackJ hides."] if hidden else []
    return Export("mtrackj_mdf", table, notes=notes, origin=Origin(frame=1))
