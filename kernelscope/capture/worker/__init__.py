"""The part that runs on the GPU, in a process of its own.

`--python` can point it at any interpreter from 3.8 on that has numpy, tensorrt, pycuda and nvtx. So it keeps to
3.8's syntax, and imports nothing from the rest of kernelscope.
"""

from __future__ import annotations

from .jobs import KnownKind


class WorkerError(Exception):
    """A failure with a message for the user."""

    def __init__(self, message: str, *, missing: bool = False, node: int = -1, kind: KnownKind | None = None) -> None:
        super().__init__(message)
        self.missing, self.node, self.kind = missing, node, kind
