"""Column-wise access to a profiler's tables, in SQLite or in a folder of Parquet files."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, Protocol

from kernelscope.readers.text.source import Source

BATCH_ROWS = 1 << 17

Condition = tuple[str, str, int]
"""A column, a comparison and a value. A hint: the rows that fail it need not be returned."""


class Database(Protocol):
    def columns(self, table: str) -> Sequence[str]:
        """Empty for a table that is absent."""

    def rows(self, table: str, columns: Sequence[str]) -> list[dict[str, Any]]:
        """A small table whole, with those of the columns that it has."""

    def batches(self, table: str, columns: Mapping[str, int | str], where: Sequence[Condition] = ()) -> Iterator[Any]:
        """Arrow record batches. `columns` gives what stands for null in each."""


class Sqlite:
    def __init__(self, path: Path) -> None:
        # Immutable: SQLite then makes no lock or journal file, so a read-only folder works.
        self._path, self._uri = path, f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with self.connect() as connection:
            names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        self._tables = {name for (name,) in names}

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._uri, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield connection

    @property
    def tables(self) -> set[str]:
        return self._tables

    def columns(self, table: str) -> Sequence[str]:
        if table not in self._tables:
            return []
        with self.connect() as connection:
            return [row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]

    def rows(self, table: str, columns: Sequence[str]) -> list[dict[str, Any]]:
        present = [column for column in self.columns(table) if column in columns]
        if not present:
            return []
        with self.connect() as connection:
            found = connection.execute(f"SELECT {', '.join(f'[{column}]' for column in present)} FROM [{table}]")
            return list(map(dict, map(zip, repeat(present), found)))

    def batches(self, table: str, columns: Mapping[str, int | str], where: Sequence[Condition] = ()) -> Iterator[Any]:
        from kernelscope.readers.databases.scanning import Scan

        with self.connect() as connection:
            scan = Scan(self._path, self._uri, table, columns, BATCH_ROWS)
            conditions = [f"[{name}] {test} {value:d}" for name, test, value in where]
            yield from scan.where(conditions) if conditions else scan.whole(connection)


@contextmanager
def open_sqlite(source: Source) -> Iterator[Sqlite]:
    next_step = "Copy it again, or export it again with `nsys export --type sqlite REPORT`."
    with source.on_disk() as path:
        page_bytes, pages = int.from_bytes(source.head[16:18], "big"), int.from_bytes(source.head[28:32], "big")
        if path.stat().st_size < max(100, pages * (65536 if page_bytes == 1 else page_bytes)):
            raise source.error("is a SQLite database that was cut short", next_step)
        log = path.with_name(path.name + "-wal")
        if log.is_file() and log.stat().st_size:
            raise source.error("has changes waiting in its -wal file", "Close the program that has it open.")
        try:
            yield Sqlite(path)
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise source.error(f"is a damaged database ({str(error)[:200]})", next_step) from None


class ParquetFolder:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    def _open(self, table: str) -> Any:
        # `pyarrow.parquet` also loads every cloud file system, which takes longer than reading a small trace.
        from pyarrow import system_memory_pool
        from pyarrow._parquet import ParquetReader

        reader = ParquetReader(system_memory_pool())  # shared with NumPy, so that each reuses what the other frees
        reader.open(str(self._files[table]))
        return reader

    def columns(self, table: str) -> Sequence[str]:
        return self._open(table).schema_arrow.names if table in self._files else []

    def rows(self, table: str, columns: Sequence[str]) -> list[dict[str, Any]]:
        present = dict.fromkeys((column for column in self.columns(table) if column in columns), 0)
        return [row for batch in self.batches(table, present) for row in batch.to_pylist()] if present else []

    def batches(self, table: str, columns: Mapping[str, int | str], where: Sequence[Condition] = ()) -> Iterator[Any]:
        reader = self._open(table)
        indices = [reader.column_name_idx(name) for name in columns]
        # A row group at a time: asked for all, Arrow reads ahead without bound.
        for group in range(reader.num_row_groups):
            if all(_may_hold(reader, group, condition) for condition in where):
                batches = reader.iter_batches(BATCH_ROWS, [group], indices, use_threads=False)
                yield from (batch for batch in batches if batch.num_rows)


def _may_hold(reader: Any, group: int, condition: Condition) -> bool:
    name, test, value = condition
    bounds = reader.metadata.row_group(group).column(reader.column_name_idx(name)).statistics
    if bounds is None or not bounds.has_min_max:
        return True
    return {">=": bounds.max >= value, "<": bounds.min < value, "=": bounds.min <= value <= bounds.max}[test] is True


@contextmanager
def open_parquet(tables: Mapping[str, Source], whole: Source) -> Iterator[ParquetFolder]:
    import pyarrow as pa

    with ExitStack() as stack:
        files = {table: stack.enter_context(source.on_disk()) for table, source in tables.items()}
        try:
            yield ParquetFolder(files)
        except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
            raise whole.error(
                f"holds damaged or cut-off Parquet data ({str(error).strip()[:200]})",
                "Copy it again, or export it again with `nsys export --type parquetdir REPORT`.",
            ) from None
