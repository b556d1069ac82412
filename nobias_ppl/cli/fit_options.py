"""The options that ``fit`` and ``batch`` share."""

import argparse
from pathlib import Path
from typing import Any

from nobias_ppl.cli.sampling_options import add_sampling_options, whole_number
from nobias_ppl.cli.track_options import add_track_options

_CONCENTRATIONS = {
    "gamma": "concentration γ of the states' weights",
    "alpha": "concentration α of the transitions",
    "kappa": "stickiness κ",
}


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="result folder")
    add_track_options(parser)
    add_model_options(parser)
    add_sampling_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        choices=("camera", "paper"),
        default="camera",
        help="camera models blur and localization error (default); paper is NOBIAS as published",
    )
    group.add_argument(
        "--motion",
        nargs="+",
        metavar="KIND",
        help="the kinds of motion that a state may have: brownian, fractional, confined or "
        "directed (default: all)",
    )
    group.add_argument(
        "--slow-below",
        type=float,
        default=0.1,
        metavar="D",
        help="molecules below this many µm²/s count as slow, or bound (default 0.1); "
        "nobias report can move it later",
    )
    group.add_argument("--anisotropic", action="store_true", help="give each axis its own D")
    group.add_argument(
        "--max-states",
        type=whole_number(1),
        default=10,
        metavar="N",
        help="the most states to consider (default 10)",
    )
    for name, role in _CONCENTRATIONS.items():
        group.add_argument(f"--{name}", type=float, help=f"with --model paper, fix the {role}")
    group.add_argument("--no-classify", action="store_true", help="skip the types of diffusion")


def model_keywords(args: argparse.Namespace) -> dict[str, Any]:
    names = ("model", "anisotropic", "max_states", "motion", *_CONCENTRATIONS)
    return {name: getattr(args, name) for name in names}
