"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from kernelscope.cli import (
    analyze,
    capture,
    check,
    classify,
    compare,
    doctor,
    evaluate,
    fix,
    lint,
    profile,
    rules,
    schema,
    summarize,
)
from kernelscope.cli.console import tell
from kernelscope.cli.groups import Sectioned
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kernelscope {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out why a TensorRT INT8 engine is no faster than FP16.

    \b
    Examples:
      kernelscope profile model.onnx --int8
      kernelscope compare fp16.log int8.log
      kernelscope lint model.onnx
      kernelscope fix model.onnx -o fixed.onnx
    """


for sectioned in (lint.lint, fix.fix, evaluate.evaluate, profile.profile):
    app.command(cls=Sectioned)(sectioned)
app.command(context_settings={"allow_interspersed_args": False})(capture.capture)
for command in (
    analyze.analyze,
    compare.compare,
    check.check,
    summarize.summarize,
    classify.classify,
    doctor.doctor,
    schema.schema,
):
    app.command()(command)
app.add_typer(rules.app, name="rules")


def main() -> None:
    # Imports make many objects and few cycles. Searching them over and over is a tenth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="kernelscope")
    except KernelscopeError as error:
        tell(f"error: {error}")
        sys.exit(error.exit_status)
    except MemoryError:
        tell("error: this machine ran out of memory.\nNarrow the trace with --from and --to.")
        sys.exit(KernelscopeError.exit_status)
