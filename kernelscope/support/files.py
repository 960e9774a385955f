"""Finding programs, and writing outputs so that a failure leaves the old file, or none."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import without_home_folders


def find_program(name: str | Path) -> Path | None:
    """A file at that path, else a program of that name on PATH. `Path` drops the "./" that tells them apart."""
    found = shutil.which(str(Path(name).absolute())) or shutil.which(str(name))
    return Path(found).absolute() if found else None


def newest_installed(places: Iterable[tuple[str | None, str]]) -> Path | None:
    """In the first folder that has a match for its pattern, the match with the highest version number."""
    for root, pattern in places:
        if root and (installed := list(Path(root).glob(pattern))):
            return max(installed, key=lambda path: [int(number) for number in re.findall(r"\d+", str(path))])
    return None


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` once the block ends without an error."""
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(target)
    except OSError as error:
        raise KernelscopeError(
            f"{target} could not be written: {error.strerror or error}.\nFree some space, or choose another place."
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def copy_atomically(source: Path, target: Path) -> None:
    with atomic_path(target) as partial:
        shutil.copyfile(source, partial)


def write_atomically(target: Path, content: str | bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def is_same_file(one: Path, other: Path) -> bool:
    """Through symbolic and hard links."""
    return one.exists() and other.exists() and one.samefile(other)


def shown_path(path: Path) -> str:
    """For a command in a report, which may be shared: a path below the current folder, or else only the name."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except ValueError:
        return path.name


def shown_name(path: Path) -> str:
    """A file's or folder's name. A home folder's is its user's, and is not shown."""
    whole = path.resolve()
    return (
        "~" if whole == Path.home().resolve() or without_home_folders(str(whole)) == "~" else (path.name or whole.name)
    )
