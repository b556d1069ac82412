"""``nobias simulate``: tracks, mixtures or stays as CSV, with their truth as JSON beside it."""

import argparse
import shlex
from pathlib import Path

from nobias_ppl.cli.sampling_options import whole_number

_TRACK_KEYWORDS = (
    *("D", "exponent", "radius", "speed", "spread", "occupancy", "switch_rate", "anisotropy"),
    *("frame_interval", "exposure", "localization_error", "error_spread", "dims", "missing"),
    *("wrong_links", "stray_spots", "link_radius", "focal_depth", "overwrite"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    for name, job, add_own, simulate in (
        ("tracks", "tracks that switch between states", _add_track_options, _tracks),
        ("mixtures", "a genes × samples matrix", _add_mixture_options, _mixtures),
        ("residence", "slow movies of binding, and their sheet", _add_stay_options, _stays),
    ):
        kind = kinds.add_parser(
            name, help=job, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        kind.add_argument(
            "--out",
            type=Path,
            default=Path(f"{name}.csv"),
            metavar="FILE",
            help="the table; the truth gets the same name with .json",
        )
        kind.add_argument("--seed", type=whole_number(0), help="random seed; it is recorded")
        kind.add_argument("--overwrite", action="store_true", help="replace earlier files")
        add_own(kind)
        kind.set_defaults(simulate=simulate)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.files.simulation_files import truth_path

    command = args.simulate(args)
    print(f"Wrote {args.out}, and its truth to {truth_path(args.out)}. Next:")
    print(f"  {command} --out result")
    return 0


def number_or_none(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def _add_track_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--D", type=float, nargs="+", default=[0.015, 0.15, 1.5], help="µm²/s of each state")
    for option, meaning in (
        ("--exponent", "exponent of a fractional state, whose --D is then K"),
        ("--radius", "µm of a confined state's corral"),
        ("--speed", "µm/s of a directed state"),
        ("--spread", "standard deviation of log D between molecules"),
    ):
        add(option, type=number_or_none, nargs="+", help=f"for each state, 'none' or the {meaning}")
    add("--occupancy", type=float, nargs="+", help="share of molecules in each state; else equal")
    add("--switch-rate", type=float, default=4.0, help="times a second that a state is drawn anew")
    add("--anisotropy", type=float, default=1.0, help="D along x over D along the other axes")
    add("--tracks", type=whole_number(1), default=2000, help="molecules")
    add("--steps", type=whole_number(1), default=10, help="steps a track")
    add("--geometric", action="store_true", help="lengths vary by bleaching, with mean --steps")
    add("--frame-interval", type=float, default=0.04, metavar="S", help="seconds a frame")
    add("--exposure", type=float, metavar="S", help="seconds of light; else the whole frame")
    add(
        "--localization-error",
        type=float,
        nargs="+",
        default=0.02,
        metavar="UM",
        help="of every coordinate, or of each axis",
    )
    add(
        "--error-spread",
        type=float,
        default=0.0,
        help="standard deviation of the log error between molecules",
    )
    add("--dims", type=int, choices=(1, 2, 3), default=2, help="coordinates")
    add("--missing", type=float, default=0.0, metavar="P", help="chance that a point is lost")
    add("--wrong-links", type=float, default=0.0, metavar="P", help="chance of a wrong link")
    add("--stray-spots", type=float, default=0.0, metavar="P", help="chance of a stray spot")
    add("--link-radius", type=float, default=1.0, metavar="UM", help="reach of those two errors")
    add("--focal-depth", type=float, metavar="UM", help="see only this slab of a cell 4 µm thick")


def _tracks(args: argparse.Namespace) -> str:
    """Write the files, and return the command that analyses them."""
    from nobias_ppl.tracks.simulate.track_file import write_simulated_tracks

    truth = write_simulated_tracks(
        args.out,
        n_tracks=args.tracks,
        n_steps=args.steps,
        geometric_lengths=args.geometric,
        random_seed=args.seed,
        **{name: getattr(args, name) for name in _TRACK_KEYWORDS},
    )
    known = (
        name for name in ("frame_interval", "exposure", "focal_depth", "dims") if name in truth
    )
    options = " ".join(f"--{name.replace('_', '-')} {truth[name]}" for name in known)
    return f"nobias fit {shlex.quote(str(args.out))} --unit um {options}"


def _add_mixture_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--genes", type=whole_number(1), default=512, help="rows")
    add("--samples", type=whole_number(1), default=128, help="columns")
    add("--factors", type=whole_number(1), default=3, help="signatures that are mixed")
    add("--signatures", default="dense", help="dense, sparse or tissue")
    add("--snr", type=float, default=20.0, metavar="DB", help="signal-to-noise ratio")
    add("--concentration", type=float, default=1.0, help="of the scores' Dirichlet")
    add("--pure", type=whole_number(0), default=0, help="pure samples of each factor")
    add("--depth", type=float, help="mean total of a sample, to get counts with Poisson noise")


def _mixtures(args: argparse.Namespace) -> str:
    from nobias_ppl.unmixing.mixture_file import write_simulated_mixtures

    write_simulated_mixtures(
        args.out,
        n_genes=args.genes,
        n_samples=args.samples,
        n_factors=args.factors,
        signatures=args.signatures,
        snr_db=args.snr,
        concentration=args.concentration,
        n_pure=args.pure,
        depth=args.depth,
        random_seed=args.seed,
        overwrite=args.overwrite,
    )
    scale = "linear" if args.depth is None else "counts"
    return f"nobias unmix {shlex.quote(str(args.out))} --scale {scale}"


def _add_stay_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--times", type=float, nargs="+", default=[1.5, 20], metavar="S", help="of each class")
    add("--shares", type=float, nargs="+", help="each class's share of the events; else equal")
    add("--mutant-times", type=float, nargs="+", metavar="S", help="adds a second condition")
    add("--mutant-shares", type=float, nargs="+", help="its shares; else --shares")
    add("--no-control", action="store_true", help="leave out the condition that never leaves")
    add("--frame-interval", type=float, nargs="+", default=[0.5], metavar="S", help="one or more")
    add("--cells", type=whole_number(1), default=4, help="of each condition at each interval")
    add("--frames", type=whole_number(2), default=400, help="of each movie")
    add("--events", type=whole_number(1), default=1000, help="binding events in each movie")
    add("--bleaching", type=float, default=0.02, help="mean hazard a frame")
    add("--bleaching-cv", type=float, default=0.5, help="its variation between molecules")
    add("--missing", type=float, default=0.03, metavar="P", help="chance that a point is lost")
    add("--max-gap", type=whole_number(0), default=2, help="lost points that a link may bridge")
    add("--min-points", type=whole_number(1), default=2, help="shorter tracks are left out")
    add("--free", type=float, default=0.0, help="free molecules that pass, for each event")
    add("--cell-sd", type=float, default=0.1, help="of the log times between cells")


def _stays(args: argparse.Namespace) -> str:
    from nobias_ppl.tracks.residence.simulate import CONTROL, Classes, write_simulated_residence

    conditions: dict[str, Classes | None] = {} if args.no_control else {CONTROL: None}
    conditions["WT"] = args.times, args.shares or [1.0] * len(args.times)
    if args.mutant_times or args.mutant_shares:
        times = args.mutant_times or args.times
        conditions["mutant"] = times, args.mutant_shares or args.shares or [1.0] * len(times)
    same = ("bleaching", "bleaching_cv", "missing", "max_gap", "min_points", "free", "cell_sd")
    write_simulated_residence(
        args.out,
        conditions,
        args.frame_interval,
        n_cells=args.cells,
        n_frames=args.frames,
        n_events=args.events,
        random_seed=args.seed,
        overwrite=args.overwrite,
        **{name: getattr(args, name) for name in same},
    )
    control = "" if args.no_control else f" --control {CONTROL}"
    return f"nobias residence {shlex.quote(str(args.out))} --unit um{control}"
