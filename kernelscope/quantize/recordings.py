"""The arrays of each batch of a data set, on disk. The worker reads and writes the same files."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from kernelscope.quantize.data.chunks import Array

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Recording:
    folder: Path

    @classmethod
    def of(cls, batches: Iterable[Outputs], scratch: Path) -> "Recording":
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for number, arrays in enumerate(batches):
            # numpy.savez would take an array named "file" for its own argument.
            with ZipFile(folder / f"{number:06}.npz", "w") as archive:
                for name, values in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, values)
        return cls(folder)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for file in sorted(self.folder.glob("*.npz")):
            with np.load(file) as arrays:
                yield dict(arrays)
