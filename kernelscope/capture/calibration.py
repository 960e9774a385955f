"""What --calib and --input are, once `samples.as_arrays` has made files of them: arrays, or TensorRT's own cache."""

from pathlib import Path

from kernelscope.model.requests import Request

_CACHE_HEADER = b"TRT-"


def is_cache(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_CACHE_HEADER)) == _CACHE_HEADER


def samples(request: Request) -> Path | None:
    """The calibration data, unless it is a calibration cache."""
    return None if request.calib is None or is_cache(request.calib) else request.calib


def data_files(request: Request) -> list[str]:
    """The engines run on the first of these."""
    return [str(file.absolute()) for file in (request.input, samples(request)) if file]
