"""The Q/DQ placement that most toolkits give, as a starting point for `fix`."""

from pathlib import Path

from kernelscope.capture import model as models
from kernelscope.capture.worker import data
from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.net import operators
from kernelscope.graph.passes import calibrating
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.toolchain.versions import NEWEST


def on_inputs_only(source: Path, target: Path) -> None:
    """Pairs on the inputs of multiplies alone. The scales come from noise."""
    feeds = data.batches(None, models.read(source).inputs)
    normalized = Normalized(loading.load(source), NEWEST)
    plan = normalized.plan({}, calibrating.largest_magnitudes(normalized, feeds, timing_only=True))
    multiplies = {op.name for op in normalized.net.ops if op.type in operators.MULTIPLIES}
    files.save(normalized.make([step.edit for step in plan.steps if step.edit.node in multiplies])[0], target)
