"""The spots of one file, checked, sorted and linked, but still in the file's own units."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import MISSING
from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.readers.interpolation import find_held, find_interpolated
from nobias_ppl.tracks.readers.parsed_file import Export, Reading, count
from nobias_ppl.tracks.readers.sentinels import find_sentinels
from nobias_ppl.tracks.readers.split_tracks import bridge
from nobias_ppl.tracks.readers.timing import frames_from_times, time_per_frame
from nobias_ppl.tracks.readers.units import SECONDS

# Whole numbers beyond this are not exact in floating point, and no microscope comes near it.
MAX_MAGNITUDE = 1e15
# Track ids of unlinked spots. TrackMate's ø also comes through two other encodings.
_UNLINKED = ("ø", "\\xf8", "ã¸", "∅", "-", "–", "?", "unlinked", "untracked", "unassigned")


@dataclass(frozen=True)
class Spots:
    """One file's linked spots, in an order that does not depend on the order of its rows.

    Attributes:
        export: what the parser found.
        table: the export's rows by track and frame. ``track`` indexes ``names``.
        names: (tracks,) the user's ids as text.
        links: (links, 2) rows of ``table``, the earlier spot first, sorted.
        doubled: the tracks with two spots in one frame and no edges to explain it. They have
            no links.
        time_step: the file's time from one frame to the next, in its own unit, if any.
        notes: sentences on what was dropped or assumed.
    """

    export: Export
    table: pd.DataFrame
    names: np.ndarray
    links: np.ndarray
    doubled: np.ndarray
    time_step: float | None
    notes: list[str]

    @property
    def axes(self) -> list[str]:
        return [axis for axis in AXES if axis in self.table]

    def facts(self) -> dict[str, int | float | None]:
        """Counts, and the mean squared one-frame displacement in x and y, in the file's unit."""
        source, target = self.links.T
        frames = self.table["frame"].to_numpy()
        is_step = frames[target] - frames[source] == 1
        xy = self.table[[axis for axis in self.axes if axis != "z"]].to_numpy()
        squares = ((xy[target[is_step]] - xy[source[is_step]]) ** 2).sum(axis=1)
        lengths = np.bincount(self.table["track"])
        return {
            "n_tracks": len(self.names),
            "n_localizations": len(self.table),
            "n_steps": int(is_step.sum()),
            "n_gaps": int((~is_step).sum()),
            "msd1_xy": float(squares.mean()) if len(squares) else None,
            "n_singleton_tracks": int((lengths == 1).sum()),
            "max_track_length": int(lengths.max()),
            "n_zero_steps": int((squares == 0).sum()),
            "tracks_with_duplicate_frames": int(_doubled(self.table).size),
        }


def link_spots(export: Export, reading: Reading) -> Spots:
    notes = list(export.notes)
    table = _one_channel(export.table, reading.channel, notes)
    clock = "frame" if "frame" in table else "time"
    if table.empty:
        raise InputError("holds no spots. Check the tracker's filters, and export it again.")
    needed = [name for name in (clock, "x", "y") if name in table]
    absent = table[needed].isna().any(axis=1).to_numpy()
    if absent.all():
        raise InputError(
            f"dropping the rows that lack {' or '.join(needed)} leaves none. "
            "Check the export, or choose other columns with --columns."
        )
    table = table[~absent]
    codes, names = _identify(table)
    if not len(names):
        raise InputError(
            "dropping the unlinked spots (track id blank, None or negative) leaves none. "
            "Link the spots into tracks, or choose another column with --columns track=NAME."
        )
    if absent.any():
        notes.append(f"Dropped {count(int(absent.sum()), 'row')} with no position or no {clock}.")
    if unlinked := int((codes < 0).sum()):
        notes.append(f"Dropped {count(unlinked, 'unlinked spot')}.")
    table = table.assign(track=codes)[codes >= 0]
    _check_values(table, names)
    # x and y settle the order of the branches of a splitting track.
    keys = ["track", clock, *(needed[1:] if export.edges is not None else [])]
    table = table.iloc[np.lexsort([table[key].to_numpy() for key in reversed(keys)])]
    table, names = _drop_sentinels(table, names, notes)
    if "z" in table and not table["z"].nunique() > 1:
        table = table.drop(columns="z")

    tracks = table["track"].to_numpy()
    joined = np.diff(tracks) == 0
    if clock == "time":
        second = 1 / SECONDS.get(export.units.get("time") or "s", 1)
        times = table["time"].to_numpy()
        frames, uneven = frames_from_times(tracks, times, second, reading.frame_interval)
        table, joined = table.assign(frame=frames), joined & ~uneven
        notes.append("There is no frame column, so frames were counted from the times.")
        if uneven.any():
            waits = count(int(uneven.sum()), "wait")
            notes.append(f"Tracks were cut at {waits} of no whole number of frames.")
    table = table.astype({"frame": np.int64})
    if export.edges is None:
        doubled = _doubled(table)
        earlier = np.flatnonzero(joined & ~np.isin(tracks[1:], doubled))
        links = np.column_stack([earlier, earlier + 1])
    else:
        doubled, links = np.empty(0, dtype=np.int64), _links_from_edges(table, export.edges, names)
    if not reading.keep_filled:
        table, links = _drop_interpolated(table, links, notes)
    step = export.frame_interval
    if step is None and "time" in table:
        step = time_per_frame(table["frame"].to_numpy(), table["time"].to_numpy(), links, notes)
    return Spots(export, table, names, links, doubled, step, notes)


def _one_channel(table: pd.DataFrame, chosen: str | int | None, notes: list[str]) -> pd.DataFrame:
    """Channels hold different molecules, so they are never pooled unasked."""
    if "channel" not in table:
        if chosen is not None:
            raise InputError(
                "has no column of channels for --channel to choose from. Leave that out, or name "
                "the column with --columns channel=NAME."
            )
        return table
    codes, values = pd.factorize(table["channel"])
    names = np.array([*(re.sub(r"[.,]0+$", "", str(value).strip()) for value in values), ""])
    found = list(dict.fromkeys(name for name in names if name))
    listed = ", ".join(sorted(found)[:8]) or "none: the column is empty"
    if chosen is None and len(found) > 1:
        raise InputError(
            f"its column channel holds {len(found)} channels ({listed}). Choose one with "
            "--channel NAME, or pool a table's with --columns channel= (and no name)."
        )
    if chosen is not None:
        wanted = np.strings.lower(names) == str(chosen).strip().lower()
        if not wanted.any():
            raise InputError(
                f"has no channel {str(chosen)!r}. Give --channel one that it has ({listed})."
            )
        notes.append(f"Only channel {chosen} was read, of {listed}.")
        table = table[wanted[codes]]
    return table.drop(columns="channel")


def _drop_sentinels(
    table: pd.DataFrame, names: np.ndarray, notes: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    axes = [axis for axis in AXES if axis in table]
    positions = table[axes].to_numpy()
    found = find_sentinels(positions, table["track"].to_numpy())
    if not found.any():
        return table, names
    values = ", ".join(f"{value:g}" for value in np.unique(positions[found])[:3])
    notes.append(
        f"In {count(int(found.any(axis=1).sum()), 'spot')}, a placeholder ({values}) was taken "
        "for a missing coordinate."
    )
    table = table.assign(**dict(zip(axes, np.where(found, np.nan, positions).T, strict=True)))
    table = table.dropna(subset=[axis for axis in axes if axis != "z"])
    if table.empty:
        raise InputError(f"every spot has a placeholder ({values}) for a position. Check it.")
    left, codes = np.unique(table["track"], return_inverse=True)
    return table.assign(track=codes), names[left]


def _drop_interpolated(
    table: pd.DataFrame, links: np.ndarray, notes: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    for find, what in (
        (find_interpolated, "lay midway between their neighbours"),
        (find_held, "repeated the spot before them"),
    ):
        steps = links[np.diff(table["frame"].to_numpy()[links])[:, 0] == 1]
        found = find(table[[axis for axis in "xy" if axis in table]].to_numpy(), steps)
        if found.any():
            notes.append(
                f"Dropped {count(int(found.sum()), 'interpolated spot')}, which {what}. "
                "The gaps that they filled are open again. --keep-filled keeps them."
            )
            table, links = table[~found], bridge(links, found)
    return table, links


def _name(value: object) -> str | None:
    """An id as text, with 7.0 as 7. None for the marks of an unlinked spot."""
    text = str(value).strip()
    if re.fullmatch(r"-?[0-9.]+", plain := unicodedata.normalize("NFKC", text)):
        text = plain  # as when typed in full-width digits
    if (
        text in MISSING
        or text.lower() in _UNLINKED
        or re.fullmatch(r"-[0-9]+(\.[0-9]*)?([eE][-+][0-9]+)?", text)
    ):
        return None
    if re.fullmatch(r"#[A-Z/0]+[!?]|#{3,}|[-+]?[iI]nf(inity)?", text):
        raise InputError(
            f"a track id is {text!r}, which stands for a lost value and could join different "
            "tracks. Correct or delete those rows."
        )
    if re.fullmatch(r"[0-9]{1,30}(\.[0-9]{0,30}([eE][-+][0-9]{1,2})?|[eE]\+[0-9]{1,2})", text):
        number = Decimal(text)
        return str(int(number)) if number == int(number) else text
    return text


def _natural_order(name: str) -> tuple[bool, int, str]:
    return not name.isdecimal(), len(name), name


def _identify(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each spot's track as an index into the sorted names, or -1 if it is unlinked."""
    codes, values = pd.factorize(table["track"])
    written = [_name(value) for value in values.tolist()] + [None]  # Missing ids have code -1.
    if "movie" in table:
        codes, pairs = pd.MultiIndex.from_arrays([table["movie"], codes]).factorize()
        written = [written[code] and f"{movie}:{written[code]}" for movie, code in pairs]
    names = sorted({name for name in written if name is not None}, key=_natural_order)
    rank: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    return np.array([rank.get(name, -1) for name in written])[codes], np.array(names, dtype=object)


def _check_values(table: pd.DataFrame, names: np.ndarray) -> None:
    for column in ("frame", "time", *AXES):
        if column not in table:
            continue
        values = table[column].to_numpy()
        bad, wanted = np.abs(values) > MAX_MAGNITUDE, f"below {MAX_MAGNITUDE:g} in size"
        mend = "Correct or delete that spot."
        if column == "time" and "frame" in table:
            continue
        if column == "frame" and not bad.any():
            bad, wanted = values % 1 != 0, "a whole number"
            mend = "If that column holds times, give --columns time=NAME."
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"track {names[table['track'].iloc[row]]!r} has {column} = {values[row]:g}, "
                f"which must be {wanted}. {mend}"
            )


def _doubled(table: pd.DataFrame) -> np.ndarray:
    tracks = table["track"].to_numpy()
    return np.unique(tracks[1:][(np.diff(tracks) == 0) & (np.diff(table["frame"]) == 0)])


def _links_from_edges(table: pd.DataFrame, edges: np.ndarray, names: np.ndarray) -> np.ndarray:
    rows = table.index.get_indexer(edges.ravel()).reshape(-1, 2)
    links = np.unique(np.sort(rows[(rows >= 0).all(axis=1)], axis=1), axis=0)
    tracks, frames = table["track"].to_numpy()[links], table["frame"].to_numpy()[links]
    if (bad := (frames[:, 0] == frames[:, 1]) | (tracks[:, 0] != tracks[:, 1])).any():
        raise InputError(
            f"track {names[tracks[bad][0, 0]]!r} has an edge within one frame or to another "
            "track. Delete that edge in the tracker, and save again."
        )
    return links
