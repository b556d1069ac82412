"""Loading the variables of a MATLAB file within the limits on size."""

import struct
import subprocess
import sys
import warnings
import zlib
from typing import IO, Any

import numpy as np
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
        return _load_hdf5(source)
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


def _load_hdf5(source: Source) -> dict[str, Any]:
    """A MATLAB 7.3 file, in the shapes that SciPy gives to older ones."""
    import h5py
    import pymatreader

    if source.size != source.path.stat().st_size:
        raise InputError("is a gzipped MATLAB 7.3 file, which is compressed already. Unpack it.")
    sizes: list[int] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with h5py.File(source.path, "r") as file:
                file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
            check_size(source.path, sum(sizes))
            variables = pymatreader.read_mat(source.path)
            return {name: _unsqueeze(value) for name, value in variables.items()}
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                "the MATLAB 7.3 file is truncated or damaged, or holds objects that only MATLAB "
                "reads. Save the tracks again by themselves, with save(..., '-v7')."
            ) from error


def _unsqueeze(value: Any) -> Any:
    """pymatreader gives a struct array as a dict of lists, and drops every axis of length 1."""
    if isinstance(value, dict):
        lengths = {len(field) if isinstance(field, list) else None for field in value.values()}
        length = lengths.pop() if len(lengths) == 1 else None
        struct = np.empty(length or 1, dtype=[(name, object) for name in value])
        for name, field in value.items():
            for index, entry in enumerate(field if length else [field]):
                struct[name][index] = _unsqueeze(entry)
        return struct
    if isinstance(value, list):
        cell = np.empty(len(value), dtype=object)
        # Among matrices a vector is a track of one point. Among vectors it is a track in 1-D.
        columns = all(isinstance(e, float | np.ndarray) and np.ndim(e) < 2 for e in value)
        for index, entry in enumerate(value):
            cell[index] = _unsqueeze(entry).T if columns else _unsqueeze(entry)
        return cell
    return np.atleast_2d(value) if isinstance(value, int | float | np.ndarray) else value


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
