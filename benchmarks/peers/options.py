"""The options that say where each peer is installed."""

import argparse
import os
from pathlib import Path

from benchmarks.peers.adapters import NotRun

IN_PYTHON = ("ExTrack", "saSPT", "hmmlearn", "dynamax")


def add_peer_options(parser: argparse.ArgumentParser, *tools: str) -> None:
    for tool in tools:
        is_python = tool in IN_PYTHON or tool.endswith("-python")
        what = "the Python of its environment" if is_python else "its folder"
        variable = f"NOBIAS_{tool.upper().replace('-', '_')}"
        default = os.environ.get(variable)
        parser.add_argument(
            f"--{tool.lower()}", type=Path, default=default, help=f"{what} (or ${variable})"
        )


def installed(args: argparse.Namespace, tool: str) -> Path:
    """The path that was given for a tool. Without one, the tool is not run."""
    if (path := getattr(args, tool.lower().replace("-", "_"))) is None:
        raise NotRun(f"--{tool.lower()} was not given")
    return path
