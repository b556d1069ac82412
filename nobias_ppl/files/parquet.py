"""A Parquet file as a DataFrame, within the limits on size."""

from typing import Any

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import MAX_LINES, Source, check_size

_BATCH_ROWS = 8192


def is_parquet(source: Source) -> bool:
    return source.head.startswith(b"PAR1\x15")


def read_parquet(source: Source) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    with source.open() as stream:
        try:
            shape = pyarrow.parquet.read_metadata(stream)
            if shape.num_rows > MAX_LINES:
                raise InputError(
                    f"{source.path}: has over {MAX_LINES:,} rows, the limit. Split it."
                )
            chunks = [
                shape.row_group(group).column(column)
                for group in range(shape.num_row_groups)
                for column in range(shape.num_columns)
            ]
            widths = {column.path: max(column.length, 8) for column in shape.schema}
            stored = sum(chunk.total_uncompressed_size for chunk in chunks)
            plain = sum(widths[chunk.path_in_schema] * chunk.num_values for chunk in chunks)
            check_size(source.path, max(stored, plain))
            # Text that is stored once and used in many rows stays so, until its size is known.
            coded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
            file = pyarrow.parquet.ParquetFile(stream, read_dictionary=list(coded))
            size = 0
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                size += sum(map(_decoded_bytes, batch.columns))
                check_size(source.path, size)
            return pyarrow.parquet.ParquetFile(stream).read(use_threads=False).to_pandas()
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{source.path}: the Parquet file is truncated or damaged. Write it again."
            ) from error


def _decoded_bytes(column: Any) -> int:
    import pyarrow
    import pyarrow.compute

    if isinstance(column, pyarrow.DictionaryArray) and column.dictionary.type in (
        pyarrow.string(),
        pyarrow.binary(),
        pyarrow.large_string(),
        pyarrow.large_binary(),
    ):
        lengths = pyarrow.compute.binary_length(column.dictionary).take(column.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if pyarrow.types.is_nested(column.type):
        parts = column.flatten() if pyarrow.types.is_struct(column.type) else [column.values]
        return sum(map(_decoded_bytes, parts))
    return column.nbytes
