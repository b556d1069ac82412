"""Tracks from XML: TrackMate's sessions and exports, the ISBI challenge's format, and Icy's."""

import math
from array import array
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import pandas as pd
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import Source, open_bytes
from nobias_ppl.tracks.readers.parsed_file import Export, count
from nobias_ppl.tracks.readers.units import parse_unit

_MAX_DEPTH = 100
_ICY_VIRTUAL = "2"


def parse_xml(source: Source) -> Export:
    elements = _elements(source)
    root = next(elements)
    if root.tag == "TrackMate":
        return _session(elements)
    if root.tag in ("Tracks", "root", "TrackContestISBI2012"):
        return _particles(root, elements)
    raise InputError(
        f"is XML, but not TrackMate's or Icy's: it starts with <{root.tag[:40]}>. "
        "Give a TrackMate session, its exported tracks, or a table."
    )


def _elements(source: Source) -> Iterator[Element]:
    """Each element as it opens, with its attributes. The tree is never held in memory."""
    parents: list[Element] = []
    with open_bytes(source.path) as stream:
        try:
            for event, element in iterparse(stream, events=("start", "end")):
                if event == "start":
                    parents.append(element)
                    if len(parents) > _MAX_DEPTH:
                        raise ParseError(f"nested over {_MAX_DEPTH} deep")
                    yield element
                else:
                    parents.pop()
                    if parents:
                        parents[-1].remove(element)
        except DefusedXmlException as error:
            raise InputError(
                "declares XML entities, which are never expanded. Export it again from TrackMate."
            ) from error
        except (ParseError, LookupError, ValueError) as error:
            raise InputError(
                f"the XML is truncated or damaged ({error}). Export it again."
            ) from error


def _number(element: Element, name: str, default: str | None = None) -> float:
    text = element.get(name, default)
    try:
        if text is not None and not math.isinf(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(
        f"a <{element.tag}> has {name}={text and text[:40]!r}, where a finite number belongs. "
        "Correct it, or export the file again."
    )


def _table(values: array, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(np.array(values).reshape(-1, len(names)), columns=names)


def _particles(root: Element, elements: Iterator[Element]) -> Export:
    """Particles have no ids, and Icy's are arbitrary, so they count from 0. ``t`` is the frame."""
    values, promised, virtual = array("d"), list[float](), 0
    numbers: dict[str | None, int] = {}
    links = []
    format = "trackmate_tracks_xml" if root.tag == "Tracks" else "isbi_xml"
    for element in elements:
        if element.tag in ("particle", "track"):
            numbers[element.get("id")] = len(promised)
            promised.append(_number(element, "nSpots", "0"))
            format = "icy_xml" if element.tag == "track" else format
        elif element.tag == "link" and {element.get("from"), element.get("to")} <= numbers.keys():
            links.append([numbers[element.get(end)] for end in ("from", "to")])
        elif element.tag == "detection" and element.get("type") == _ICY_VIRTUAL:
            virtual += 1
        elif element.tag == "detection":
            values.extend([len(promised) - 1, *(_number(element, name) for name in "txy")])
            values.append(_number(element, "z", "nan"))
    if not promised:
        raise InputError(
            "holds no <particle> or <track>. Check the track filters, and export again."
        )
    table = _table(values, ["track", "frame", "x", "y", "z"])
    held = table["track"].value_counts().reindex(range(len(promised)), fill_value=0).to_numpy()
    if (short := held < promised).any():
        first = int(short.argmax())
        raise InputError(
            f"nSpots exceeds the detections in {count(int(short.sum()), 'track')} (track {first} "
            f"has {held[first]} of {promised[first]:g}). This export keeps one spot a frame of a "
            "track that splits or merges, so branches were lost. Give TrackMate's session file."
        )
    units = {"x": parse_unit(root.get("spaceUnits")), "time": parse_unit(root.get("timeUnits"))}
    return Export(
        format,
        table,
        {"x": "px"} if format == "icy_xml" else units,
        frame_interval=_number(root, "frameInterval", "0") or None,
        edges=_join_segments(table, np.array(links), len(promised)) if links else None,
        notes=[f"Dropped {count(virtual, 'virtual detection')}."] if virtual else [],
    )


def _join_segments(table: pd.DataFrame, links: np.ndarray, n_segments: int) -> np.ndarray:
    """Give Icy's linked segments one track, and return the edges between the spots.

    A link runs from the last spot of one segment to the first of another.
    """
    spots = table.sort_values(["track", "frame"], kind="stable").index.to_series()
    segments = spots.groupby(table["track"])
    within = np.column_stack([spots, segments.shift(-1)])
    ends = segments.last().reindex(links[:, 0]), segments.first().reindex(links[:, 1])
    edges = np.vstack([within, np.column_stack(ends)])
    edges = edges[~np.isnan(edges).any(axis=1)].astype(np.int64)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(n_segments, n_segments))
    table["track"] = connected_components(graph, directed=False)[1][table["track"].astype(int)]
    return edges


def _session(elements: Iterator[Element]) -> Export:
    spots, links = array("d"), array("d")
    units: dict[str, str | None] = {}
    visible: list[float] | None = None
    track, interval, pixel_width = math.nan, 0.0, 0.0
    for element in elements:
        match element.tag:
            case "Model":
                units["x"] = parse_unit(element.get("spatialunits"))
                units["time"] = parse_unit(element.get("timeunits"))
            case "Spot":
                names = ("ID", "FRAME", "POSITION_X", "POSITION_Y")
                spots.extend(_number(element, name) for name in names)
                spots.extend(_number(element, name, "nan") for name in ("POSITION_Z", "POSITION_T"))
            case "Track":
                track = _number(element, "TRACK_ID")
            case "Edge":
                ends = (_number(element, name) for name in ("SPOT_SOURCE_ID", "SPOT_TARGET_ID"))
                links.extend([track, *ends])
            case "FilteredTracks":
                visible = []
            case "TrackID" if visible is not None:
                visible.append(_number(element, "TRACK_ID"))
            case "ImageData":
                interval = _number(element, "timeinterval", "0")
                pixel_width = _number(element, "pixelwidth", "0")

    table = _table(spots, ["id", "frame", "x", "y", "z", "time"]).set_index("id")
    edges = _table(links, ["track", "source", "target"])
    if edges.empty:
        raise InputError("the session holds no tracks. Run TrackMate's tracker, and save again.")
    members = edges.melt("track", value_name="spot").drop_duplicates("spot").set_index("spot")
    if not (table.index.is_unique and members.index.isin(table.index).all()):
        raise InputError("its edges and its spots do not match. Save the session again.")
    table["track"] = members["track"]
    notes = []
    if visible is not None and (hidden := set(edges["track"]) - set(visible)):
        if not edges["track"].isin(visible).any():
            raise InputError(
                f"TrackMate's track filter (FilteredTracks) removes all {len(hidden)} tracks. "
                "Loosen the filter, and save the session again."
            )
        table = table[~table["track"].isin(hidden)]
        notes.append(f"Left out {count(len(hidden), 'track')} that TrackMate filtered out.")
    return Export(
        "trackmate_session_xml",
        table,
        units,
        interval or None,
        pixel_width=pixel_width if pixel_width > 0 else None,
        edges=edges[["source", "target"]].to_numpy(),
        notes=notes,
    )
