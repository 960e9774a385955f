"""Opening an input: compression, encoding, and the limits that keep a bad file from exhausting the machine."""

import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from kernelscope.model.events import Scope
from kernelscope.readers.text.pastes import Paste, without_escapes
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import BYTE_ORDER_MARK, encoding_of

LARGEST_INPUT_BYTES = 256 << 30
LONGEST_LINE = 16 << 20
LARGEST_EXPANSION = 500
EXPANSION_GRACE_BYTES = 64 << 20
HEAD_BYTES = 64 << 10
BLOCK = 1 << 20
SQLITE_MAGIC, PARQUET_MAGIC, REPORT_MAGIC = BINARY_MAGICS = (
    b"SQLite format 3\0",
    b"PAR1",
    b"NVIDIA Tegra Profiler Report",
)
ENCODING_SAMPLE_BYTES = 4 << 20

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open}


@dataclass(frozen=True)
class ReadOptions:
    scope: Scope = field(default_factory=Scope)
    nsys: Path | None = None
    rules: tuple[Path, ...] = ()


class _Bounded(io.RawIOBase):
    """A decompressing stream that refuses to expand without end."""

    def __init__(self, stream: IO[bytes], source: "Source") -> None:
        self._stream, self._source = stream, source
        packed = source.path.stat().st_size
        self._left = min(LARGEST_INPUT_BYTES, max(EXPANSION_GRACE_BYTES, LARGEST_EXPANSION * packed))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise self._source.error(f"is a damaged or cut-off archive ({error})", "Copy it again.") from None
        self._left -= len(data)
        if self._left < 0:
            raise self._source.error(
                f"expands more than {LARGEST_EXPANSION} times, which no real trace does",
                "If it is one, decompress it yourself first.",
            )
        buffer[: len(data)] = data
        return len(data)


@dataclass
class Source:
    path: Path
    shown: str
    ends_in_mid_line: bool = False
    """Known once every line has been read."""

    def error(self, cause: str, next_step: str) -> KernelscopeError:
        return KernelscopeError(f"{self.shown} {cause}.\n{next_step}")

    @cached_property
    def _opener(self) -> Any:
        if self.path.stat().st_size > LARGEST_INPUT_BYTES:
            raise self.error(f"is over {LARGEST_INPUT_BYTES >> 30} GiB", "Capture a shorter run.")
        with self.path.open("rb") as file:
            magic = file.read(6)
        return next((opener for start, opener in _OPENERS.items() if magic.startswith(start)), None)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self._opener is None:
            with self.path.open("rb") as file:
                yield file
        else:
            with self._opener(self.path, "rb") as stream:
                yield io.BufferedReader(_Bounded(stream, self), BLOCK)

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str | None:
        """None for a file that is not text."""
        if self.head.startswith(BINARY_MAGICS):
            return None
        with self.open() as stream:
            sample = stream.read(ENCODING_SAMPLE_BYTES) + stream.readline(BLOCK)  # ends between two characters
            return encoding_of(sample + stream.read(-len(sample) % 4))

    @cached_property
    def head_text(self) -> str:
        return self.head.decode(self.encoding, "replace").removeprefix(BYTE_ORDER_MARK) if self.encoding else ""

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path to the uncompressed content, for libraries that need to seek."""
        if self._opener is None:
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="kernelscope-") as folder:
            plain = Path(folder) / self.path.name.removesuffix(".gz").removesuffix(".xz")
            with self.open() as stream, plain.open("wb") as file:
                shutil.copyfileobj(stream, file, BLOCK)
            yield plain

    def blocks(self) -> Iterator[str]:
        with self.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding or "utf-8", "replace")
            while block := text.read(BLOCK):
                yield block.removeprefix(BYTE_ORDER_MARK)

    @cached_property
    def paste(self) -> Paste:
        sample = without_escapes(re.sub(r"\r\n?", "\n", self.head_text)).split("\n")
        return Paste.learn(sample if len(self.head) < HEAD_BYTES else sample[:-1])

    @cached_property
    def is_pasted(self) -> bool:
        return self.paste != Paste() or "\x1b" in self.head_text

    @cached_property
    def clean_head(self) -> str:
        """The start of the text as its tool wrote it."""
        if not self.is_pasted:
            return self.head_text
        return "\n".join(self.paste.undo(without_escapes(self.head_text).splitlines()))

    def _raw_lines(self, spelled: bool) -> Iterator[str]:
        rest = ""
        for block in self.blocks():
            if len(rest) + len(block.partition("\n")[0]) > LONGEST_LINE:
                raise self.error(f"has a line of over {LONGEST_LINE >> 20} MiB", "Check that it is the right file.")
            whole, newline, rest = (rest + block).rpartition("\n")
            yield from without_escapes(whole, spelled=spelled).split("\n") if newline else ()
        self.ends_in_mid_line = bool(rest.strip())
        yield without_escapes(rest, spelled=spelled)

    def lines(self, *, spelled_escapes: bool = True) -> Iterator[str]:
        """The lines that hold anything, as their tool wrote them. In JSON, a spelled-out escape is part of a name."""
        return filter(str.strip, self.paste.undo(self._raw_lines(spelled_escapes)))


@contextmanager
def spooled(path: Path) -> Iterator[Source]:
    """Standard input or a pipe, saved so that it can be read more than once."""
    is_stdin = str(path) == "-"
    if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
        print("Paste the text, then end it with Ctrl-D (Ctrl-Z on Windows).", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="kernelscope-") as folder:
        saved = Path(folder) / ("stdin" if is_stdin else path.name)
        with saved.open("wb") as file:
            if not is_stdin:
                with path.open("rb") as pipe:
                    shutil.copyfileobj(pipe, file, BLOCK)
            elif sys.stdin is not None:
                shutil.copyfileobj(sys.stdin.buffer, file, BLOCK)
        yield Source(saved, "standard input" if is_stdin else str(path))
