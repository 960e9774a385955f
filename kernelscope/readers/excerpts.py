"""Posted output that holds neither an engine's layers nor times: what it is, and what to do."""

import re
from typing import NamedTuple

from kernelscope.model import commands
from kernelscope.model.trace import Trace
from kernelscope.readers.text.source import Source
from kernelscope.support.errors import UnrecognisedInput

_LINT = f"`{commands.spell('lint', commands.MODEL)}`"
_FIX = f"`{commands.spell('fix', commands.MODEL, output='fixed.onnx', calib=commands.DATA)}`"
_WHOLE_LOG = 'Give the whole log, or its end from "Engine Layer Information" on, which needs --verbose.'


class Excerpt(UnrecognisedInput):
    """An error when it is the only input. Beside others it is passed over, with `note`."""

    def __init__(self, source: Source, what: str, next_step: str, *, is_worth_a_note: bool = True) -> None:
        super().__init__(f"{source.shown} {what}.\n{next_step}")
        self.notes = [f"{source.path.name} was passed over: it {what}."] * is_worth_a_note
        self.is_of_a_build = next_step == _WHOLE_LOG


class Remarks(Excerpt):
    """Warnings or scales. They are an answer by themselves, and add to that of one engine whose files they go with."""

    def __init__(self, source: Source, what: str, trace: Trace) -> None:
        grave = [message.title for message in trace.messages if message.outcome != "harmless"]
        super().__init__(source, what, "Name it to hear what it says.", is_worth_a_note=bool(grave))
        self.notes = [f"{note} {grave[0]}." for note in self.notes]
        self.trace, trace.name = trace, source.path.name


class _Kind(NamedTuple):
    mark: str
    what: str
    next_step: str


_KINDS = (
    _Kind(
        r"Accuracy Comparison \||Comparing Output: '|(?:PASSED|FAILED) \| (?:Output|Mismatched|All outputs|Difference)"
        r"|(?:Absolute|Relative) Difference \| Stats|Accuracy Summary \|",
        "is Polygraphy's comparison of outputs, which tells of accuracy and holds no layers or times",
        f"{_LINT} finds faults in a quantized model, and {_FIX} repairs it within a limit on the error.",
    ),
    _Kind(
        r"==== (?:ONNX Model|TensorRT Network) ====|\[Op: LayerType\.",
        "is Polygraphy's listing of a model before it is built, which does not say what runs",
        f"Check the model with {_LINT}, or list its engine with `polygraphy inspect model ENGINE --show layers`.",
    ),
    _Kind(
        r"==== TensorRT Engine ====|Engine (?:In|Out)put\(s\) ----",
        "is Polygraphy's summary of an engine, without its layers",
        "Add `--show layers`, for an engine that was built with --profilingVerbosity=detailed.",
    ),
    _Kind(
        r"(?:Unsupported|not supported) on DLA|Switching (?:this layer's device type )?to GPU",
        "is a part of a build log, which warns that layers fall back from the DLA to the GPU",
        'Give the whole log, or its lists "Layers Running on DLA" and "Layers Running on GPU".',
    ),
    _Kind(
        r"Timing Runner: |Autotuning (?:format|Reformat)|Fastest Tactic: |Tactic: \S+,? Time: |Chose Runner Type"
        r"|Set Tactic Name: |Skipping tactic",
        "is a part of a build log, with tactics that were tried, which are not those that the engine kept",
        _WHOLE_LOG,
    ),
    _Kind(
        r"\[(?:TRT|TensorRT)\]|(?m:^\[\d\d/\d\d/\d{4}-[\d:]{8}\] \[[IVWE]\] )|Parsing node: |Running: \w+Fusion",
        "is a part of a TensorRT log, without the engine's layers or times",
        _WHOLE_LOG,
    ),
)


def recognised(source: Source) -> Excerpt | None:
    kind = next((kind for kind in _KINDS if re.search(kind.mark, source.clean_head)), None)
    return kind and Excerpt(source, kind.what, kind.next_step)
