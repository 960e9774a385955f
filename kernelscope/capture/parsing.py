"""Asking the installed TensorRT's ONNX parser about a model. It runs apart, since a bad model can crash it."""

import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import msgspec

from kernelscope.capture.worker.library import parser_reason
from kernelscope.toolchain import versions
from kernelscope.toolchain.facts import LAST_MINOR
from kernelscope.toolchain.versions import Release

TIME_LIMIT_S = 120
_MODULES = {"rtx": ("tensorrt_rtx", "tensorrt_rtx_bindings"), "full": ("tensorrt", "tensorrt_bindings")}


class ParserError(msgspec.Struct):
    """`index` is the node's place in the graph, or -1. Before TensorRT 9 there is no `name` or `operator`."""

    index: int
    name: str
    operator: str
    text: str


class Answer(msgspec.Struct):
    version: str = ""
    errors: list[ParserError] = []
    failure: str | None = None


def is_installed(release: Release) -> bool:
    """Another version's parser would say nothing about this one."""
    own = versions.installed(rtx=release.rtx)
    if own is None or release.rtx:
        return own is not None
    return own.major == release.major and release.minor in (own.minor, LAST_MINOR)


def ask(path: Path, *, rtx: bool) -> Answer:
    command = [sys.executable, "-m", __name__, "rtx" if rtx else "full", str(path.absolute())]
    try:
        # In the package's own folder, so that `-m` imports nothing from the user's.
        done = subprocess.run(
            command, capture_output=True, timeout=TIME_LIMIT_S, cwd=Path(__file__).parents[2], check=False
        )
        return msgspec.json.decode(done.stdout.strip().rpartition(b"\n")[2], type=Answer)
    except subprocess.TimeoutExpired:
        return Answer(failure=f"it took over {TIME_LIMIT_S} s.")
    except msgspec.DecodeError:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        return Answer(failure=f"it ended with status {done.returncode}. {last}".strip())


def _parse(kind: str, path: str) -> Answer:
    trt = importlib.import_module(next(filter(importlib.util.find_spec, _MODULES[kind])))
    logger = trt.Logger(trt.Logger.ERROR)
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    network = builder.create_network(1 if trt.__version__.startswith(("8.", "9.")) else 0)  # an explicit batch
    parser = trt.OnnxParser(network, logger)
    is_read = parser.parse_from_file(path)
    errors = [
        ParserError(
            error.node(),
            getattr(error, "node_name", str)(),
            getattr(error, "node_operator", str)(),
            parser_reason(error.desc())[:300],
        )
        for error in map(parser.get_error, range(parser.num_errors))
    ]
    return Answer(trt.__version__, [] if is_read else errors or [ParserError(-1, "", "", "it gives no reason")])


if __name__ == "__main__":
    print("\n" + msgspec.json.encode(_parse(*sys.argv[1:])).decode(), flush=True)
