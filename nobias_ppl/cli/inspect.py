"""Say what a track file holds, without needing its units."""

import argparse
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from nobias_ppl.cli.track_options import add_track_options, track_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a track file of any known format")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")
    # The options of `fit` are accepted, so that one command line serves both.
    add_track_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.tracks.readers.calibrate import Calibration, file_interval
    from nobias_ppl.tracks.readers.parsed_file import Reading
    from nobias_ppl.tracks.readers.read_tracks import read_spots
    from nobias_ppl.tracks.readers.scales import stated_unit

    keywords = track_keywords(args)
    Calibration(
        **{f.name: keywords[f.name] for f in fields(Calibration) if f.name in keywords}
    ).check()
    reading = Reading(
        args.columns,
        worksheet=args.worksheet,
        channel=args.channel,
        frame_interval=args.frame_interval,
        keep_filled=args.keep_filled or args.localization_error == 0,
    )
    spots, _ = read_spots(args.file, reading, str(args.file))
    interval, why_not = file_interval(spots)
    notes = list(spots.notes)
    if len(spots.doubled):
        notes.append(
            f"Tracks with two spots in one frame, such as {spots.names[spots.doubled[0]]!r}, are "
            "left out of the steps above, and a fit will refuse them."
        )
    facts = {
        "format": spots.export.format,
        **spots.facts(),
        "axes": spots.axes,
        "unit": stated_unit(spots.export),
        "pixel_size": spots.export.pixel_size,
        "frame_interval": interval,
        "notes": notes,
    }
    print(json.dumps(facts, indent=2) if args.json else _describe(args.file, facts, why_not))
    return 0


def _describe(file: Path, facts: dict[str, Any], why_no_interval: str) -> str:
    from nobias_ppl.tracks.readers.units import show_unit

    unit = show_unit(facts["unit"]) if facts["unit"] else "not stated: a fit needs --unit"
    if facts["pixel_size"]:
        unit += f" of {facts['pixel_size']:g} µm"
    elif facts["unit"] in (None, "px", "inch"):
        unit += ": a fit needs --pixel-size" if facts["unit"] else " or --pixel-size"
    interval, squared = facts["frame_interval"], facts["msd1_xy"]
    rows = {
        "Format": facts["format"],
        "Tracks": f"{facts['n_tracks']:,} ({facts['n_singleton_tracks']:,} of a single point; "
        f"the longest has {facts['max_track_length']:,})",
        "Localizations": f"{facts['n_localizations']:,}, in {', '.join(facts['axes'])}",
        "Steps": f"{facts['n_steps']:,} ({facts['n_zero_steps']:,} of length zero)",
        "Gaps": f"{facts['n_gaps']:,}",
        "Mean square step": "none" if squared is None else f"{squared:.6g} (file units, x and y)",
        "Unit": unit,
        "Frame interval": f"{interval:g} s"
        if interval
        else f"unknown ({why_no_interval}): a fit needs --frame-interval",
    }
    lines = [f"  {name:<17} {value}" for name, value in rows.items()]
    return "\n".join([str(file), *lines, *facts["notes"]])
