"""``nobias simulate``: tracks or mixtures as CSV, with their truth in a JSON file beside it."""

import argparse
import json
import os
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nobias_ppl.cli.sampling_options import whole_number
from nobias_ppl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Simulation = tuple["pd.DataFrame", dict[str, Any], str]
"""The table, its truth, and the command that analyses it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    for name, job, add_own, simulate in (
        ("tracks", "Brownian tracks that switch between states", _add_track_options, _tracks),
        ("mixtures", "a genes × samples matrix", _add_mixture_options, _mixtures),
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
    from nobias_ppl.files.csv_output import write_csv
    from nobias_ppl.files.result_folder import plain

    if args.out.is_dir() or args.out.suffix == ".json":
        raise InputError(f"{args.out}: --out names the table. Give a file name that ends in .csv.")
    table_path, truth_path = args.out, Path(str(args.out).removesuffix(".gz")).with_suffix(".json")
    for path in (table_path, truth_path):
        if path.exists() and not args.overwrite:
            raise InputError(f"{path} exists. Add --overwrite, or choose another --out.")
    seed = secrets.randbits(31) if args.seed is None else args.seed
    table, truth, command = args.simulate(args, seed)
    table_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=table_path.parent) as draft:
        write_csv(table, Path(draft, table_path.name))
        Path(draft, truth_path.name).write_text(json.dumps(plain(truth | {"seed": seed}), indent=1))
        for path in (table_path, truth_path):
            os.replace(Path(draft, path.name), path)
    print(f"Wrote {table_path}, and its truth to {truth_path}. Next:\n  {command} --out result")
    return 0


def _add_track_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--D", type=float, nargs="+", default=[0.015, 0.15, 1.5], help="µm²/s of each state")
    add("--occupancy", type=float, nargs="+", help="share of molecules in each state; else equal")
    add("--switch-rate", type=float, default=4.0, help="times a second that a state is drawn anew")
    add("--anisotropy", type=float, default=1.0, help="D along x over D along the other axes")
    add("--tracks", type=whole_number(1), default=2000, help="molecules")
    add("--steps", type=whole_number(1), default=10, help="steps a track")
    add("--geometric", action="store_true", help="lengths vary by bleaching, with mean --steps")
    add("--frame-interval", type=float, default=0.04, metavar="S", help="seconds a frame")
    add("--exposure", type=float, metavar="S", help="seconds of light; else the whole frame")
    add("--localization-error", type=float, default=0.02, metavar="UM", help="of each coordinate")
    add("--dims", type=int, choices=(1, 2, 3), default=2, help="coordinates")
    add("--missing", type=float, default=0.0, metavar="P", help="chance that a point is lost")
    add("--wrong-links", type=float, default=0.0, metavar="P", help="chance of a wrong link")
    add("--focal-depth", type=float, metavar="UM", help="see only this slab of a cell 4 µm thick")


def _tracks(args: argparse.Namespace, seed: int) -> Simulation:
    import numpy as np
    import pandas as pd

    from nobias_ppl.tracks.data import AXES
    from nobias_ppl.tracks.simulate.switching import simulate_tracks

    shares = np.array(args.occupancy or [1.0] * len(args.D))
    if len(shares) != len(args.D) or not shares.min() > 0 or not args.anisotropy > 0:
        raise InputError("Give one positive --occupancy for each --D, and a positive --anisotropy.")
    axes = np.array([args.anisotropy, 1, 1])[: args.dims]
    tracks, truth = simulate_tracks(
        np.outer(args.D, axes / axes.mean()),
        rates=np.tile(args.switch_rate * shares / shares.sum(), (len(shares), 1)),
        population=shares,
        n_tracks=args.tracks,
        n_steps=args.steps,
        geometric_lengths=args.geometric,
        frame_interval=args.frame_interval,
        exposure=args.exposure,
        localization_error=args.localization_error,
        dims=args.dims,
        missing=args.missing,
        wrong_links=args.wrong_links,
        focal_depth=args.focal_depth,
        random_seed=seed,
    )
    columns = dict(zip(AXES, tracks.positions.T.round(6), strict=False))
    table = pd.DataFrame({"track": tracks.track_of_point, "frame": tracks.frames, **columns})
    camera = {
        "frame_interval": tracks.frame_interval,
        "exposure": tracks.exposure,
        "focal_depth": args.focal_depth,
        "dims": None if args.dims == 2 else args.dims,
    }
    known = {name: value for name, value in camera.items() if value is not None}
    record = known | {"localization_error": args.localization_error, "D": truth.D}
    record |= {f"D_{axis}": D for axis, D in zip(AXES, truth.D_axes.T, strict=False)}
    for name in ("occupancy", "population", "dwell_time", "transition_matrix"):
        record[name] = getattr(truth, name)
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in known.items())
    command = f"nobias fit {shlex.quote(str(args.out))} --unit um {options}"
    return table.assign(state=truth.state), record, command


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


def _mixtures(args: argparse.Namespace, seed: int) -> Simulation:
    from nobias_ppl.unmixing.simulate import simulate_mixtures

    matrix, truth = simulate_mixtures(
        args.genes,
        args.samples,
        args.factors,
        signatures=args.signatures,
        snr_db=args.snr,
        concentration=args.concentration,
        n_pure=args.pure,
        depth=args.depth,
        random_seed=seed,
    )
    scale = "linear" if args.depth is None else "counts"
    command = f"nobias unmix {shlex.quote(str(args.out))} --scale {scale}"
    return matrix.reset_index(), {"n_factors": args.factors, **truth._asdict()}, command
