"""``nobias report``: rebuild the figures and the report from a stored result."""

import argparse
from pathlib import Path

from nobias_ppl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out folder of a run")


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.io.results import REPORT, load_result, load_summary, replace_report
    from nobias_ppl.report.build import write_report

    idata, summary = None, load_summary(args.folder)
    if summary.get("kind") in ("tracks", "unmix"):
        idata, summary = load_result(args.folder)
        if any(idata.attrs.get(key) != summary.get(key) for key in ("kind", "input_checksum")):
            raise InputError(
                f"{args.folder}: summary.json and posterior.nc come from different runs. "
                "Restore the folder, or fit again."
            )
    replace_report(args.folder, lambda draft: write_report(draft, idata, summary))
    print(f"Wrote {args.folder / REPORT} and its figures.")
    return 0
