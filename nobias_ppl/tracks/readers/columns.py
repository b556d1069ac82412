"""Which column of a track table holds what: by its name, or as ``--columns`` says."""

import re
from collections.abc import Mapping, Sequence

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.readers.units import MICROMETRES, SECONDS, parse_unit

type Columns = str | Sequence[str] | Mapping[str, str | int]


def _coordinate(axis: str) -> str:
    return (
        f"position{axis} {axis} centroid{axis} pos{axis} {axis}pos {axis}position {axis}coord "
        f"loc{axis}"
    )


def _error(axis: str, index: int) -> str:
    # `sigma` is left out: in ThunderSTORM and PALMTracer it is the width of the spot.
    return (
        f"{axis}err {axis}error ep{axis} locerrs{index} uncertainty{axis} {axis}precision lp{axis} "
        f"{axis}locerror"
    )


# For each role, its names in lower case without punctuation. An earlier name wins.
_NAMES = {
    "track": "trackid track trajectory particle trajidx trajectoryid trajid traj particleid "
    "trackno tracknumber trackn trackindex trackidx trid trace traceid "
    "tid parent id",
    "frame": "frame frames plane timeindex framenumber frameno frameid frameindex frameidx "
    "frameix framenum slicen timepoint",
    "time": "positiont t time timestamp tim",
    "x": _coordinate("x"),
    "y": _coordinate("y"),
    "z": _coordinate("z"),
    "x_error": _error("x", 0),
    "y_error": _error("y", 1),
    "z_error": _error("z", 2),
    "error": "uncertaintyxy uncertainty ep locerr locerrs locerror localizationerror",
    "unit": "unit",
    "movie": "movie file filename filepath sourcefile video fov",
    "channel": "channel ch chan channelid channelindex channelname channelno channelnumber",
}
ROLES = tuple(_NAMES)
EXAMPLE = "--columns track=ID,frame=FRAME,x=X,y=Y"


def split_name(header: str) -> tuple[str, str | None]:
    """``"Position X [nm]"`` gives ``("positionx", "nm")``."""
    name, unit = header, None
    if bracketed := re.fullmatch(r"(.+?)[(\[]([^()\[\]]*)[)\]]\s*", header[:200]):
        name, unit = bracketed[1], parse_unit(bracketed[2])
    elif (suffixed := re.fullmatch(r"(.+)[\s_./]([^\s_./]+)\.?", header[:200])) and (
        unit := parse_unit(suffixed[2])
    ):
        # x_cm is more often a centre of mass than centimetres.
        name, unit = (header, None) if unit == "cm" else (suffixed[1], unit)
    return re.sub(r"[^a-z0-9]", "", name.lower()), unit


def recognise(header: Sequence[str], unit: str | None = None) -> dict[str, list[int]]:
    """For each role that the header names, the positions of its best candidates.

    Of one coordinate in several units, the best is the one that ``unit`` can describe.
    """
    parts = [split_name(cell) for cell in header]
    found = {}
    for role, names in _NAMES.items():
        matches = [[at for at, part in enumerate(parts) if part[0] == n] for n in names.split()]
        if not (best := next(filter(None, matches), [])):
            continue
        if role not in AXES:
            stated = [at for at in best if parts[at][1] in (*MICROMETRES, *SECONDS)]
            found[role] = stated or best
            continue
        spelled = [at for group in matches for at in group if parts[at][1] or at in best]
        choices = [[at for at in spelled if parts[at][1] == unit]] if unit else []
        choices += [[at for at in best if parts[at][1] is None]] if unit else []
        choices += [[at for at in best if parts[at][1] == length] for length in MICROMETRES]
        found[role] = next(filter(None, choices), best)
    return found


def parse_columns(columns: Columns | None, header: Sequence[str]) -> dict[str, str]:
    """The ``--columns`` option as role -> a column's name, or its number from 1."""
    if columns is None:
        return {}
    if isinstance(columns, Mapping):
        pairs = [(str(role), str(column)) for role, column in columns.items()]
    else:
        cells = columns.split(",") if isinstance(columns, str) else map(str, columns)
        pairs = _pairs([cell.strip() for cell in cells], header)
    chosen = {_role(role): column.strip() for role, column in pairs}
    if len(chosen) < len(pairs):
        raise InputError(f"--columns gives one role twice. Write it like {EXAMPLE}.")
    return chosen


def assign_roles(
    header: Sequence[str], width: int, columns: Columns | None, unit: str | None = None
) -> dict[str, int]:
    """Role -> position. ``header`` is empty for a table that has none."""
    chosen = {
        role: find_column(column, header, width) if column else None
        for role, column in parse_columns(columns, header).items()
    }
    roles = {role: position for role, position in chosen.items() if position is not None}
    taken = set(roles.values())
    if len(taken) < len(roles):
        raise InputError("--columns gives one column two roles. Give each role its own.")
    for role, candidates in recognise(header, unit).items():
        free = [position for position in candidates if position not in taken]
        if role in chosen or not free:
            continue
        if len(free) > 1 and role in ("track", "frame", "x", "y"):
            raise InputError(
                f"columns {free[0] + 1} and {free[1] + 1} could both be {role}. "
                f"Choose one, such as --columns {role}={free[0] + 1}."
            )
        roles[role] = free[0]
    return roles


def _role(word: str) -> str:
    word = word.strip().lower()
    role = word if word in ROLES else next(iter(recognise([word])), None)
    if role is None:
        raise InputError(
            f"--columns has no role {word!r}. The roles are {', '.join(ROLES)}: {EXAMPLE}."
        )
    return role


def _pairs(cells: list[str], header: Sequence[str]) -> list[tuple[str, str]]:
    if all("=" in cell for cell in cells):
        return [(cell.partition("=")[0], cell.partition("=")[2]) for cell in cells]
    named = [(cell, number) for number, cell in enumerate(cells, 1) if cell not in ("", "-", "_")]
    in_header = all(cell in header for cell in cells)
    if named and all(cell in ROLES or recognise([cell]) for cell, _ in named):
        return [(cell, cell if in_header else str(number)) for cell, number in named]
    if len(cells) in (4, 5) and (in_header or all(cell.isdecimal() for cell in cells)):
        return list(zip(("track", "frame", "x", "y", "z"), cells, strict=False))
    raise InputError(
        f"cannot follow --columns {','.join(cells)}. Write it like {EXAMPLE}, or list the roles "
        "of the columns in order, like --columns x,y,frame,track."
    )


def find_column(column: str, header: Sequence[str], width: int, option: str = "--columns") -> int:
    for cells, wanted in ((header, column), ([cell.lower() for cell in header], column.lower())):
        if wanted in cells:
            return cells.index(wanted)
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    names = f"one of {list_names(header)}, or " if header else ""
    raise InputError(
        f"{option} names {column!r}, which is no column. Give {names}a number from 1 to {width}."
    )


def list_names(header: Sequence[str]) -> str:
    names = [repr(cell[:30]) for cell in header if cell]
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
