"""Reading a long SQLite table as Arrow batches.

The driver hands over one value at a time, which costs several times as much as a comparison inside SQLite. Many columns
of a trace hold one value throughout (the process, the GPU, the thread), so those are compared and not handed over.
"""

import sqlite3
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

SAMPLED_ROWS = 64
"""From each end of a stretch of rows."""
MOST_MISSES = 2
"""A stretch that belies its sample is read twice. After this many, the rest of the table is read plainly."""


def _repeated(value: int | None, rows: int) -> Any:
    """`pa.repeat` would import pandas."""
    if value is None:
        return pa.nulls(rows)
    return pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(np.full(rows, value, np.int64))])


class Scan:
    """`sources` gives each column's expression, and `nulls` what stands for null in it."""

    def __init__(
        self,
        uri: str,
        connection: sqlite3.Connection,
        table: str,
        sources: Mapping[str, str],
        nulls: Mapping[str, int | str],
        batch_rows: int,
    ) -> None:
        self._uri, self._connection, self._table = uri, connection, table
        self._sources, self._nulls, self._batch_rows = sources, nulls, batch_rows
        declared = connection.execute("SELECT name FROM pragma_table_info(?) WHERE [notnull]", (table,))
        self._never_null = {name for (name,) in declared}

    def whole(self) -> Iterator[Any]:
        first, last = self._row_ids()
        if last - first < self._batch_rows:
            yield from self.where([])
            return
        misses = 0
        while first <= last and misses < MOST_MISSES:
            rows = min(self._batch_rows, last - first + 1)
            stretch = f"rowid BETWEEN {first} AND {first + rows - 1}"
            constants = self._constants(stretch)
            tests = [
                f"{self._sources[name]} IS {'NULL' if value is None else value}" for name, value in constants.items()
            ]
            batches = list(self.where([stretch, *tests], leave_out=constants))
            if sum(map(len, batches)) == rows:
                yield from (self._with_constants(batch, constants) for batch in batches)
            else:  # some row differs, or the row ids have gaps
                misses += 1
                yield from self.where([stretch])
            first += rows
        if first <= last:
            yield from self.where([f"rowid >= {first}"])

    def where(self, conditions: Sequence[str], leave_out: Container[str] = ()) -> Iterator[Any]:
        # The driver takes a column's type from its first rows, so a null must not stand there.
        selected = ", ".join(
            source if name in self._never_null else f"IFNULL({source}, {self._nulls[name]!r}) AS [{name}]"
            for name, source in self._sources.items()
            if name not in leave_out
        )
        try:
            with (
                adbc_driver_sqlite.connect(self._uri) as database,
                adbc_driver_manager.AdbcConnection(database) as connection,
                adbc_driver_manager.AdbcStatement(connection) as statement,
            ):
                statement.set_options(**{"adbc.sqlite.query.batch_rows": str(self._batch_rows)})
                statement.set_sql_query(f"SELECT {selected} FROM [{self._table}] WHERE {' AND '.join(conditions) or 1}")
                stream, _ = statement.execute_query()
                with pa.RecordBatchReader.from_stream(stream) as reader:
                    yield from (batch for batch in reader if batch.num_rows)
        except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
            raise sqlite3.DatabaseError(str(error)) from None

    def _row_ids(self) -> tuple[int, int]:
        """The first and the last. Zeros for a table without any."""
        ends = (f"SELECT {end}(rowid) FROM [{self._table}]" for end in ("MIN", "MAX"))
        try:
            first, last = (self._connection.execute(end).fetchone()[0] or 0 for end in ends)
        except sqlite3.OperationalError:  # WITHOUT ROWID
            return 0, 0
        return first, last

    def _constants(self, stretch: str) -> dict[str, int | None]:
        """The columns that seem to hold one value there. The first is always read, so that rows can be counted."""
        query = f"SELECT {', '.join(self._sources.values())} FROM [{self._table}] WHERE {stretch} ORDER BY rowid"
        sample = [
            row for end in ("", "DESC") for row in self._connection.execute(f"{query} {end} LIMIT {SAMPLED_ROWS}")
        ]
        return {
            name: values[0]
            for name, values in list(zip(self._sources, zip(*sample, strict=True), strict=False))[1:]
            if len(set(values)) == 1
            if values[0] is None or type(values[0]) is type(self._nulls[name]) is int
        }

    def _with_constants(self, batch: Any, constants: Mapping[str, int | None]) -> Any:
        def column(name: str) -> Any:
            if name not in constants:
                return batch[name]
            value, null = constants[name], self._nulls[name]
            return _repeated(null if value is None and isinstance(null, int) else value, len(batch))

        return pa.RecordBatch.from_arrays([column(name) for name in self._sources], list(self._sources))
