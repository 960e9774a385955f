"""Python's collector of cycles, which slows work that makes many objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if not gc.get_freeze_count():  # else the program froze some, and wants them to stay so
                gc.freeze()  # what was made then counts as old, and is not all visited at once
                gc.unfreeze()
            gc.enable()
