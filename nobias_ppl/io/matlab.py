"""Loading the variables of a MATLAB file within the limits on size."""

import struct
import warnings
import zlib
from typing import IO, Any

import scipy.io

from nobias_ppl.errors import InputError
from nobias_ppl.io.source import Source, check_size, open_bytes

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
            _check_elements(source, stream)
            stream.seek(0)
            variables = scipy.io.loadmat(stream)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # SciPy meets a damaged file with errors of a dozen types.
            raise InputError("the MATLAB file is truncated or damaged. Save it again.") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def _check_elements(source: Source, stream: IO[bytes]) -> None:
    """Measure what the variables inflate to, without keeping it."""
    order = "<" if source.head[126:128] == b"IM" else ">"
    stream.seek(_HEADER_BYTES)
    total = 0
    while tag := stream.read(8):
        kind, left = struct.unpack(f"{order}II", tag)
        inflater = zlib.decompressobj()
        while left:
            block = stream.read(min(left, _BLOCK_BYTES))
            if not block:
                raise EOFError
            left -= len(block)
            total += len(inflater.decompress(block) if kind == _COMPRESSED else block)
            check_size(source.path, total)
