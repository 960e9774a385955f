"""The Q/DQ placement that most toolkits give, as a starting point for `fix`."""

from functools import partial
from pathlib import Path

from kernelscope.capture import model as models
from kernelscope.capture.worker import data
from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.net import operators
from kernelscope.graph.passes.normalizing import Workshop
from kernelscope.toolchain.versions import NEWEST


def on_inputs_only(source: Path, target: Path) -> None:
    """Pairs on the inputs of multiplies alone. The scales come from noise."""
    feeds = partial(data.batches, None, models.read(source).inputs)
    workshop = Workshop(loading.load(source), NEWEST, feeds, timing_only=True)
    multiplies = {op.name for op in workshop.net.ops if op.type in operators.MULTIPLIES}
    files.save(workshop.make([step.edit for step in workshop.plan().steps if step.edit.node in multiplies])[0], target)
