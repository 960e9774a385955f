"""Reading a long SQLite table as Arrow batches.

Every driver hands over one value at a time, which took most of the time for a large trace. So plain integers and texts
are decoded from the file's pages, a column at a time. The driver reads whatever else turns up.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from kernelscope.readers.databases import pages, records


class Scan:
    """`nulls` names the columns, and gives what stands for null in each."""

    def __init__(self, path: Path, uri: str, table: str, nulls: Mapping[str, int | str], batch_rows: int) -> None:
        self._path, self._uri, self._table, self._nulls, self._batch_rows = path, uri, table, nulls, batch_rows

    def _layout(self, connection: sqlite3.Connection) -> tuple[pages.Tree, dict[str, int]]:
        """The table's pages, and each column's position in a record."""
        declared = connection.execute("SELECT name, pk, hidden FROM pragma_table_xinfo(?)", (self._table,)).fetchall()
        # A record holds no value for a key that is the row id, nor for a computed column.
        positions = {name: at for at, (name, is_key, _) in enumerate(declared) if name in self._nulls and not is_key}
        root = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (self._table,)).fetchone()
        if len(positions) < len(self._nulls) or any(is_hidden for *_, is_hidden in declared) or not root:
            raise pages.Unusual
        return pages.Tree(self._path, root[0]), positions

    def whole(self, connection: sqlite3.Connection) -> Iterator[Any]:
        try:
            tree, positions = self._layout(connection)
        except pages.Unusual:
            yield from self.where([])
            return
        for rows in tree.batches(self._batch_rows):
            try:
                found = records.columns(rows, {positions[name]: null for name, null in self._nulls.items()})
            except pages.Unusual:
                yield from self.where(["rowid BETWEEN {} AND {}".format(*records.row_ids(rows))])
            else:
                yield pa.RecordBatch.from_arrays(found, list(self._nulls))

    def where(self, conditions: Sequence[str]) -> Iterator[Any]:
        import adbc_driver_manager
        import adbc_driver_sqlite

        # The driver takes a column's type from its first rows, so a null must not stand there.
        selected = ", ".join(f"IFNULL([{name}], {null!r}) AS [{name}]" for name, null in self._nulls.items())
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
