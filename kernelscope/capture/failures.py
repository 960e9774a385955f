"""The worker's failures as values. TensorRT's words are explained by the rules that `analyze` uses."""

import errno
import re
from collections.abc import Iterable
from typing import Literal

from kernelscope.capture.worker.jobs import Complaint
from kernelscope.model.results import WHOSE_WORDS
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.toolchain import message_rules, messages

Kind = Literal[
    "out-of-memory", "refused-by-parser", "no-kernel", "shape-outside-profile", "crash", "disk-full", "other"
]

# A build that runs out of memory goes on to say that it found no kernel, so the order matters.
_SIGNS: dict[Kind, str] = {
    "out-of-memory": r"(?i)out.?of.?memory|MemoryError|bad_alloc|insufficient (workspace|memory)",
    "disk-full": r"No space left|Disk quota exceeded",
    "no-kernel": r"Could not find any implementation|no supported formats|No valid tactics",
}
_NEXT_STEPS: dict[Kind, str] = {
    "out-of-memory": "Memory ran out. Free the GPU, use a smaller batch, or change --workspace.",
    "disk-full": "The disk is full. Free some space, or move the cache with KERNELSCOPE_CACHE.",
}


class WorkerFailure(KernelscopeError):
    """`said` is all that TensorRT logged as errors. `node` is the index of the ONNX node that its parser refused."""

    def __init__(self, message: str, kind: Kind, said: str = "", node: int = -1) -> None:
        super().__init__(message)
        self.kind, self.said, self.node = kind, said, node


class BuildError(KernelscopeError):
    """An engine was not built. `nodes` are those of the ONNX file that TensorRT was given, and may be empty."""

    def __init__(self, message: str, kind: Kind, nodes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.kind, self.nodes = kind, tuple(nodes)


class RunError(KernelscopeError):
    """A built engine could not be timed, or gave no outputs."""

    def __init__(self, message: str, kind: Kind) -> None:
        super().__init__(message)
        self.kind = kind


def explained(logged: str) -> str | None:
    """What the rules make of the error in a build's log, with the remedy."""
    found = messages.followed(logged, message_rules.load()).messages(failed=True)
    cause = next((message for message in found if message.outcome == "failed"), None)
    return f"{cause.title}. {WHOSE_WORDS[cause.whose]} {cause.remedy}" if cause else None


def from_worker(complaint: Complaint, *, crashed: bool = False, log: str = "") -> KernelscopeError:
    """`log` is all that the worker printed. Its warnings can show why an error came."""
    message, said = complaint["error"], complaint["said"]
    seen = next((kind for kind, sign in _SIGNS.items() if re.search(sign, f"{message}\n{said}")), None)
    kind: Kind = seen if seen in _NEXT_STEPS else "crash" if crashed else complaint["kind"] or seen or "other"
    what = message.partition("\n")[0]
    # Memory that ran out has a step of its own, in kernelscope's options.
    if next_step := _NEXT_STEPS.get(kind) or explained(log) or explained(said) or explained(what):
        message = f"{what}\n{next_step}"
    elif "\n" not in message:
        message += "\n`kernelscope doctor` checks the installation."
    if complaint["missing"] and kind != "out-of-memory":
        return MissingRequirement(message)
    return WorkerFailure(message, kind, said, complaint["node"])


def is_disk_full(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a write that found no room."""
    if error is None:
        return False
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or is_disk_full(error.__context__)


def nodes_named(said: str, names: Iterable[str]) -> list[str]:
    """A fused layer's name lists its nodes, as in "a + PWN(b, c)" and "{ForeignNode[a...b]}"."""
    # An error's code and its place in TensorRT's source could pass for the names of nodes.
    text = re.sub(r"(?m)^\d+: |Error Code \d+|\[[\w./]+::[^\]]*\]", " ", said).replace("...", " ")
    return [
        name
        for name in names
        if name and name in text and re.search(rf"(?<![^\s,(\[{{'\"]){re.escape(name)}(?=[.:]?([\s,)\]}}'\"]|$))", text)
    ]
