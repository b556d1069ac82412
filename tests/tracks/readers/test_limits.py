"""Oversized files are refused by a process that could not hold them."""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import pytest

from nobias_ppl.files.source import MAX_BYTES, MAX_LINES

CAPPED = """
import resource, sys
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


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set through /proc")
def test_limits_hold_with_200_mb_to_spare(tmp_path):
    header = b"track,frame,x,y\n"
    packer = zlib.compressobj()
    zeros = b"".join(packer.compress(bytes(2**20)) for _ in range(256)) + packer.flush()
    matlab = b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(zeros)) + zeros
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
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "huge.csv", MAX_BYTES + 1)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in cases)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (_, expected) in zip(lines, cases.values(), strict=True):
        assert expected in line
