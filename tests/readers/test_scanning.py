"""Leaving out the columns that hold one value never changes what is read."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.readers.databases import opening, scanning

ROWS = 40
NULLS = {"start": -1, "device": -2, "node": 0, "text": ""}


@pytest.mark.parametrize("kind", ["", "WITHOUT ROWID"])
@given(
    odd=st.dictionaries(
        st.integers(0, ROWS - 1), st.sampled_from([(1, None, None), (None, 2**62, None), (7, None, "a")])
    ),
    deleted=st.sets(st.integers(0, ROWS - 1), max_size=2),
)
def test_odd_rows_and_gaps_are_read_as_they_are(monkeypatch, kind, odd, deleted):
    monkeypatch.setattr(opening, "BATCH_ROWS", 8)
    monkeypatch.setattr(scanning, "SAMPLED_ROWS", 1)
    rows = [(start, *odd.get(start, (7, None, None))) for start in range(ROWS) if start not in deleted]
    (path := Path("table.sqlite")).unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE t (start INTEGER PRIMARY KEY, device INTEGER, node INTEGER, text TEXT) {kind}")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    read = [row for batch in opening.Sqlite(path).batches("t", NULLS) for row in batch.to_pylist()]
    assert [(row["start"], row["device"], row["node"], row["text"] or "") for row in read] == [
        (start, device or -2, node or 0, text or "") for start, device, node, text in rows
    ]
