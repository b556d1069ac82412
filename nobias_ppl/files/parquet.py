"""A Parquet file as a DataFrame, within the limits on size."""

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import MAX_LINES, Source, check_size


def is_parquet(source: Source) -> bool:
    return source.head.startswith(b"PAR1\x15")


def read_parquet(source: Source) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    with source.open() as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream)
            shape = file.metadata
            if shape.num_rows > MAX_LINES:
                raise InputError(
                    f"{source.path}: has over {MAX_LINES:,} rows, the limit. Split it."
                )
            stored = sum(shape.row_group(i).total_byte_size for i in range(shape.num_row_groups))
            check_size(source.path, max(stored, 8 * shape.num_rows * shape.num_columns))
            return file.read().to_pandas()
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{source.path}: the Parquet file is truncated or damaged. Write it again."
            ) from error
