"""The Q/DQ placement that most toolkits give, as a starting point for `fix`."""

from pathlib import Path

from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.net import operators
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.quantize.data import opening
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.statistics import Calibration
from kernelscope.toolchain.versions import NEWEST


def on_inputs_only(source: Path, target: Path) -> None:
    """Pairs on the inputs of multiplies alone. The scales come from noise."""
    normalized = Normalized(loading.load(source), NEWEST)
    noise = opening.noise_for(opening.inputs_of(normalized.reference), {})
    plan = Quantizer(normalized, Calibration(noise, Padding()), target.parent).plan(Scheme())
    multiplies = {op.name for op in normalized.net.ops if op.type in operators.MULTIPLIES}
    files.save(normalized.make([step.edit for step in plan.steps if step.edit.node in multiplies])[0], target)
