"""Opening a user's file: gzip, the limits on size, and the checksum."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from nobias_ppl.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_LINES = 30_000_000
# Real tables shrink 3 to 100 times. Far beyond that, a small file is hiding a huge one.
MAX_EXPANSION = 300
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_BLOCK_BYTES = 4 * 2**20


class NoTableError(InputError):
    """The text is not the kind of table that was sought. Any other error is a fault in one."""


@dataclass(frozen=True)
class Source:
    """A file that exists, is whole if gzipped, and is within the limits.

    Attributes:
        path: where it is.
        checksum: SHA-256 of the file as stored.
        size: bytes after decompression.
        lines: line ends after decompression.
        head: the first 4 MiB after decompression.
        tail: the last 4 MiB or so after decompression.
        text: the content, if it was converted from another format and is not on disk.
    """

    path: Path
    checksum: str
    size: int
    lines: int
    head: bytes
    tail: bytes
    text: bytes | None = None

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return open_bytes(self.path) if self.text is None else io.BytesIO(self.text)

    def converted(self, text: bytes) -> "Source":
        """The same file, with ``text`` standing for its content."""
        head, tail = text[:_BLOCK_BYTES], text[-_BLOCK_BYTES:]
        return Source(self.path, self.checksum, len(text), text.count(b"\n"), head, tail, text)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if gzipped. A failure to read it is an ``InputError``."""
    try:
        with open(path, "rb") as stored:
            gzipped = stored.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if gzipped else stored
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path}: the gzip file is truncated or damaged. Copy it again."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in memory. Split it, or free memory.") from error


def check_size(path: Path, size: int, *, limit: int = MAX_BYTES) -> None:
    """Refuse a file whose content, once decompressed, takes ``size`` bytes or more."""
    if size > limit:
        raise InputError(
            f"{path}: holds more than the limit of {limit / 2**30:g} GiB. "
            "Split it, or export only the columns that you need."
        )
    if size > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path}: decompresses to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds data, save it without compression."
        )


def file_checksum(path: Path) -> str:
    with open(path, "rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()


def open_source(path: str | Path) -> Source:
    """Check a file in constant memory, before any parser sees it."""
    path = Path(path)
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "no such file"
        raise InputError(f"{path}: {cause}. Give the path of a data file.")
    check_size(path, path.stat().st_size)
    size = lines = 0
    head = previous = last = b""
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            head, previous, last = head or block, last, block
            size += len(block)
            lines += block.count(b"\n") or block.count(b"\r")
            check_size(path, size)
            if lines > MAX_LINES:
                raise InputError(f"{path}: has over {MAX_LINES:,} lines, the limit. Split it.")
    if not head.strip(b" \t\r\n\xef\xbb\xbf"):
        raise InputError(f"{path}: the file is empty. Export it again.")
    return Source(path, file_checksum(path), size, lines, head, (previous + last)[-_BLOCK_BYTES:])
