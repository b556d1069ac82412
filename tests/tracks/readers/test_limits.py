"""Oversized files are refused by a process that could not hold them."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import pyarrow
import pyarrow.parquet
import pytest

from nobias_ppl.files.source import MAX_BYTES, MAX_LINES

CAPPED = """
import resource, sys, pyarrow.compute, pyarrow.parquet
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        print(read_tracks(path, unit="um", frame_interval=0.01))
    except InputError as error:
        print(error)
"""


def ods(rows):
    """``rows`` of (times repeated, [(text, times repeated), ...])."""
    cell = '<table:table-cell table:number-columns-repeated="{}"{}'
    filled = ' office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{times}">'
        + "".join(cell.format(n, filled.format(text) if text else "/>") for text, n in cells)
        + "</table:table-row>"
        for times, cells in rows
    )
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="a">{body}</table:table>'
            "</office:document-content>",
        )
    return buffer.getvalue()


def xlsx_of_one_long_text():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 30_000}</t></si></sst>")
        book.writestr("xl/worksheets/sheet1.xml", '<row><c t="s"><v>0</v></c></row>' * 20_000)
    return buffer.getvalue()


def parquet_of_one_long_text():
    column = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["x" * 50_000])
    pyarrow.parquet.write_table(
        pyarrow.table({"note": column}), buffer := io.BytesIO(), store_schema=False
    )
    return buffer.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set through /proc")
def test_limits_hold_with_200_mb_to_spare(tmp_path):
    header = b"track,frame,x,y\n"
    packer = zlib.compressobj()
    zeros = b"".join(packer.compress(bytes(2**20)) for _ in range(256)) + packer.flush()
    matlab = b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(zeros)) + zeros
    lines = ("track frame x y", "1 0 1 1", "1 1 2 2")
    table = [(1, [*((text, 1) for text in line.split()), ("", 1020)]) for line in lines]
    cases = {
        "huge.csv": (header, "limit of 4 GiB"),
        "bomb.csv.gz": (
            gzip.compress(header) + gzip.compress(b"1,1,1,1.0" + b"0" * 2**20) * 3000,
            "300 times",
        ),
        "lines.csv.gz": (gzip.compress(header + b"\n" * MAX_LINES), "30,000,000 lines"),
        "bomb.mat": (matlab, "300 times"),
        "one_line.csv": (b"7" * 2**24, "no rows"),
        "wide.csv": (header + b"1,0,1,1" + b"," * 10**6 + b"\n1,1,2,2\n", "columns"),
        "late.csv": (header + b"1,0,0,0\n1,1,1,1\n1,1000000000,2,2\n", "3 points"),
        "repeats.ods": (ods([(10**6, [("1", 90)])]), "30,000,000 cells"),
        "fewer_repeats.ods": (ods([(10**6, [("1", 20)])]), "300 times"),
        "long_text.ods": (ods([(10**5, [("x" * 5000, 1)])]), "300 times"),
        "spaces.ods": (ods([(1, [('<text:s text:c="900000000"/>', 1)])]), "300 times"),
        "empty_ends.ods": (ods([*table, (10**6, [("", 1024)])]), "2 points"),
        "shared.xlsx": (xlsx_of_one_long_text(), "300 times"),
        "dictionary.parquet": (parquet_of_one_long_text(), "300 times"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "huge.csv", MAX_BYTES + 1)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in cases)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (_, expected) in zip(lines, cases.values(), strict=True):
        assert expected in line
