"""Loading the variables of a MATLAB file within the limits on size."""

import struct
import subprocess
import sys
import warnings
import zlib
from typing import IO, Any

import scipy.io

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import Source, check_size, open_bytes

_HEADER_BYTES = 128
_COMPRESSED = 15
_BLOCK_BYTES = 2**14  # Inflates to 17 MB at most.


def is_matlab(source: Source) -> bool:
    return source.head[124:128] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI")


def load_matlab(source: Source) -> dict[str, Any]:
    """Variables by name, unsqueezed: a struct is a record array, and a cell an object array."""
    if source.head[124:128] in (b"\0\2IM", b"\2\0MI"):
        raise InputError(
            "is a MATLAB 7.3 file, which is not read. In MATLAB, load it and save it again with "
            "save('tracks.mat', '-v7')."
        )
    with open_bytes(source.path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if not _check_elements(source, stream) and source.size == source.path.stat().st_size:
                _try_in_another_process(source)
            stream.seek(0)
            variables = scipy.io.loadmat(stream)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # SciPy meets a damaged file with errors of a dozen types.
            raise InputError("the MATLAB file is truncated or damaged. Save it again.") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def _check_elements(source: Source, stream: IO[bytes]) -> bool:
    """Measure what the variables inflate to. True if all are compressed, so have checksums."""
    order = "<" if source.head[126:128] == b"IM" else ">"
    stream.seek(_HEADER_BYTES)
    total, checked = 0, True
    while tag := stream.read(8):
        kind, left = struct.unpack(f"{order}II", tag)
        checked &= kind == _COMPRESSED
        inflater = zlib.decompressobj()
        while left:
            block = stream.read(min(left, _BLOCK_BYTES))
            if not block:
                raise EOFError
            left -= len(block)
            total += len(inflater.decompress(block) if kind == _COMPRESSED else block)
            check_size(source.path, total)
    return checked


def _try_in_another_process(source: Source) -> None:
    """One wrong type code crashes SciPy's parser, and without a checksum nothing else shows it."""
    program = "import sys, scipy.io; scipy.io.loadmat(sys.argv[1], appendmat=False)"
    command = [sys.executable, "-P", "-c", program, str(source.path)]
    status = subprocess.run(command, capture_output=True, check=False).returncode
    if status not in (0, 1):  # An exception, which exits 1, is met again in this process.
        raise ValueError(f"the parser died with status {status}")
