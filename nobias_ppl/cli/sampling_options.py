"""The options that every sampling command shares."""

import argparse
from collections.abc import Callable
from typing import Any

from nobias_ppl.errors import InputError

CONNECT_SECONDS = 15


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """An argparse ``type`` for an integer within bounds."""

    def parse(text: str) -> int:
        if text.isdecimal() and least <= int(text) and (most is None or int(text) <= most):
            return int(text)
        bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")

    return parse


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    """Add the sampling and output options. The command adds ``--out`` itself."""
    sampling = parser.add_argument_group("sampling")
    sampling.add_argument(
        "--seed", type=whole_number(0, 2**63 - 1), help="random seed (default: new, and recorded)"
    )
    sampling.add_argument(
        "--chains", type=whole_number(1), default=4, help="independent chains (default 4)"
    )
    sampling.add_argument(
        "--draws",
        type=whole_number(1),
        help="draws a chain (default: go on until the chains converge, or to a cap)",
    )
    sampling.add_argument(
        "--max-draws", type=whole_number(1), metavar="N", help="that cap on the draws a chain"
    )
    sampling.add_argument("--tune", type=whole_number(0), help="warm-up draws a chain")
    sampling.add_argument(
        "--cores", type=whole_number(1), help="processes (default: one a chain, if there are cores)"
    )
    sampling.add_argument(
        "--scheduler", metavar="ADDRESS", help="send the work to this dask.distributed scheduler"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--no-report", action="store_true", help="skip the report and figures")
    output.add_argument(
        "--resume",
        action="store_true",
        help="go on with an interrupted run, or make a finished one longer",
    )
    output.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def sampling_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The sampling keywords that change the result."""
    lengths = {name: getattr(args, name) for name in ("draws", "max_draws", "tune", "chains")}
    return lengths | {"random_seed": args.seed}


def sampling_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for ``fit_tracks`` and ``unmix``. This connects to ``--scheduler``, if given."""
    client = None if args.scheduler is None else connect(args.scheduler)
    return sampling_settings(args) | {"cores": args.cores, "client": client}


def connect(address: str) -> Any:
    """A ``distributed.Client``, which closes when the process ends."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install the extra: pip install 'nobias_ppl[dask]'."
        ) from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` printed, or leave out --scheduler to run on this machine."
        ) from None
