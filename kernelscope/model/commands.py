"""Spelling the commands that kernelscope suggests, so that a shell reads each back as it was meant."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelscope.support.files import shown_path

Value = str | int | float | Path
Option = Value | bool | Sequence[Value] | None

# What the reader fills in. A path that kernelscope knows is always given as it is.
MODEL, DATA, PATH, ENGINE, PROGRAM, GPU = "MODEL.onnx", "DATA.npy", "PATH", "ENGINE", "COMMAND", "NAME"
BASELINE, CANDIDATE, MILLISECONDS = "BASELINE", "CANDIDATE", "MS"
_SHORT = {"output": "-o"}


def _text(value: Value) -> str:
    return shown_path(value) if isinstance(value, Path) else str(value)


def option_words(**options: Option) -> list[str]:
    """`max_drop="1%"` is `--max-drop 1%`. True is a switch, a list repeats its option, and None or False is dropped."""
    words = []
    for name, given in options.items():
        flag = _SHORT.get(name, f"--{name.rstrip('_').replace('_', '-')}")
        for value in [given] if given is None or isinstance(given, Value) else given:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, _text(value)]
    return words


def options(**given: Option) -> str:
    """Options alone, to be added to the command that made a report."""
    return shlex.join(option_words(**given))


def spell(subcommand: str, /, *arguments: Value, **given: Option) -> str:
    """`spell("fix", path, output="fixed.onnx", no_measure=True)`. An argument that is text is passed on unchanged."""
    words = [f"./{_text(word)}" if isinstance(word, Path) and _text(word)[0] == "-" else word for word in arguments]
    return shlex.join(["kernelscope", *subcommand.split(), *map(_text, words), *option_words(**given)])


def capture(*program: str) -> str:
    return spell("capture", "--", *program or [PROGRAM])


def with_paths(command: str, paths: Iterable[Path]) -> str:
    """For the user's own terminal: with the folders that a report, which may be shared, leaves out."""
    typed = {shown_path(path): str(path) for path in paths if shown_path(path) == path.name != str(path)}
    if not any(name in command for name in typed):
        return command
    words = shlex.split(command)
    return shlex.join(words[:2] + [typed.get(word, word) for word in words[2:]])
