"""The ``nobias`` command: choose a subcommand, run it, and turn failures into plain messages."""

import argparse
import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from nobias_ppl import __version__
from nobias_ppl.errors import ConvergenceWarning, InputError, UnsupportedModelError
from nobias_ppl.files.cache_folders import redirect_caches_if_needed

COMMANDS = {
    "demo": "fit built-in simulated tracks, and print the answer beside the truth",
    "inspect": "show what a track file holds",
    "fit": "find the diffusive states in track files",
    "classify": "give the diffusion type and exponent of each whole track",
    "batch": "fit every cell of a sample sheet, and compare the conditions",
    "unmix": "unmix a genes × samples matrix into signatures and scores",
    "report": "rebuild the figures and report from stored results",
    "simulate": "write tracks or mixtures with known truth",
}
BAD_INPUT = 2
INTERRUPTED = 130
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def build_parser(command: str | None) -> argparse.ArgumentParser:
    """The parser, with the options of ``command`` only, so that no other command is imported."""
    parser = argparse.ArgumentParser(
        prog="nobias",
        description="Bayesian models that work out how many hidden components the data hold.",
        epilog="Start with `nobias demo`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"nobias {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, job in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=job, description=job)
        if name == command:
            module = import_module(f"nobias_ppl.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _explain(error: OSError) -> str:
    """A failed write to the result folder has its own message, and does not come here."""
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return str(error)
    return (
        f"cannot write {error.filename or 'a file'}: {error.strerror}. Compiled code is kept in "
        "your home folder and in the temporary folder. Free some space there, or set HOME and "
        "TMPDIR to a folder that has some."
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    redirect_caches_if_needed()
    # Chains are the parallel unit. BLAS threads under them only compete for the same cores.
    for variable in _THREAD_LIMITS:
        os.environ.setdefault(variable, "1")
    # Importing PyMC makes millions of lasting objects. The collector would scan them many times,
    # and free them one by one at the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log's encoding may lack µ or α
    args = build_parser(words[0] if words else None).parse_args(words or ["--help"])
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it says so
            return args.run(args)
    except (InputError, UnsupportedModelError) as error:
        print(f"nobias: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        mend = " Run the same command with --resume to go on." if "resume" in args else ""
        print(f"\nnobias: interrupted.{mend}", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"nobias: error: {_explain(error)}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("nobias: error: out of memory. Use less data, or lower --cores.", file=sys.stderr)
        return BAD_INPUT
