"""`lint` against TensorRT-RTX's builder, on the first of the graphs of benchmarks/differential."""

from importlib.util import find_spec
from pathlib import Path

from benchmarks.differential.__main__ import disagreements, write_graphs, write_repairs
from benchmarks.differential.build import build
from tests.conftest import skip_or_fail


def test_lint_and_the_builder_agree_and_what_fix_writes_is_built():
    if not find_spec("tensorrt_rtx_bindings"):
        skip_or_fail("TensorRT-RTX is not installed")
    paths = write_graphs(Path("graphs"), range(40))
    verdicts = build(paths)
    assert 0.3 <= sum(map(bool, verdicts.values())) / len(paths) <= 0.7
    assert disagreements(paths, verdicts, "rtx") == []
    repaired = build(write_repairs(paths, "rtx"))
    assert len(repaired) >= 25 and not any(repaired.values())
