"""The verdict and the next step where a log or a calibration cache decides them."""

from kernelscope.model import commands
from kernelscope.model.results import WHOSE_WORDS, Analysis, Message, Step, Verdict

_DECISIVE = ("failed", "fell-back", "hidden")
_SEE_MORE = Step(why="The whole log of a verbose build tells more.", command="trtexec --verbose OPTIONS")


def decisive(analysis: Analysis) -> Message | None:
    """A warning decides only where there is nothing else to judge."""
    kinds = _DECISIVE if analysis.basis != "none" or analysis.setup.failed else (*_DECISIVE, "warning")
    first = next((message for message in analysis.messages if message.outcome in kinds), None)
    return None if first and analysis.setup.failed and first.outcome != "failed" else first


def headline(analysis: Analysis) -> str | None:
    """For an input without layers or times, whose run did not fail."""
    if (scales := analysis.totals.scale_count) is not None:
        return f"A calibration cache with the scales of {scales:,} tensor{'s' * (scales != 1)}"
    if analysis.setup.built:
        return "An engine was built; the log gives neither its layers nor its times"
    return "A part of a TensorRT log, which does not show how the build ended" if analysis.messages else None


def verdict(analysis: Analysis) -> Verdict | None:
    if message := decisive(analysis):
        said = f"{message.title}. {WHOSE_WORDS[message.whose]}"
        if message.outcome == "hidden":
            text = f"An engine was built after an error, so it may not be the one that was asked for. {said}"
            return Verdict(status="fell-back", text=text, cause=message.id)
        if message.outcome == "warning":
            return Verdict(status="improvable", text=said, cause=message.id)
        return Verdict(status="failed" if message.outcome == "failed" else "fell-back", text=said, cause=message.id)
    if analysis.basis != "none":
        return None
    if analysis.setup.failed:
        return Verdict(status="failed", text="No rule knows this error.")
    if analysis.totals.scale_count is not None:
        return Verdict(
            status="neutral", text="Nothing is wrong with its scales: none is zero or huge, and they differ."
        )
    return (
        Verdict(status="neutral", text="The lines that kernelscope knows here show no fault.")
        if analysis.messages
        else None
    )


def step(analysis: Analysis, lint: str) -> Step | None:
    """`lint` is that command, for this engine's model and release."""
    if not (message := decisive(analysis)):
        if analysis.totals.scale_count is not None and analysis.basis == "none":
            command = commands.spell("profile", commands.MODEL, int8=True, calib="CACHE")
            return Step(why="This measures what the cache gains.", command=command, adds_evidence=False)
        return None
    if message.command == commands.spell("lint", commands.MODEL) or (not message.command and message.whose == "model"):
        return Step(why="This finds what TensorRT refuses in the model.", command=lint)
    if message.command:
        return Step(why="This tells more.", command=message.command, adds_evidence=False)
    if message.whose == "calibration":
        model = analysis.setup.model or commands.MODEL
        command = commands.spell("fix", model, output="fixed.onnx", calib=commands.DATA)
        return Step(why="This measures the scales on your data, and writes them into the model.", command=command)
    if message.whose in ("gpu", "version"):
        return Step(why="This shows the GPU and the TensorRT that are in use.", command=commands.spell("doctor"))
    return _SEE_MORE
