"""Running a child so that nothing of it outlives an error, Ctrl-C or our own death."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

from kernelscope.capture import reaper
from kernelscope.support.errors import MissingRequirement


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat a request to terminate as Ctrl-C, so that the same cleaning up follows."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _reaped(token: str) -> Iterator[None]:
    """Should this process die inside the block, those that carry the token go with it."""
    with subprocess.Popen(
        [sys.executable, "-B", reaper.__file__, token], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL, start_new_session=True,
    ) as watcher:  # fmt: skip
        try:
            yield
        finally:
            watcher.kill()


@contextmanager
def started(
    command: Sequence[str], environment: Mapping[str, str], output: IO[Any] | int, *, attended: bool = False
) -> Iterator["subprocess.Popen[bytes]"]:
    """Unless the child has ended well by the end of the block, it is killed with all that it started."""
    token = os.urandom(8).hex()
    with _reaped(token):
        try:
            child = subprocess.Popen(
                command, env={**environment, reaper.MARKER: token}, stdin=None if attended else subprocess.DEVNULL,
                stdout=output, stderr=subprocess.STDOUT, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise MissingRequirement(f"{command[0]} did not start: {error.strerror}.\nCheck the path.") from None
        try:
            yield child
        finally:
            if child.returncode != 0:
                reaper.kill_marked(token)
                child.kill()
                child.wait()


def run(
    command: Sequence[str], environment: Mapping[str, str], output: IO[Any] | int, *, attended: bool = False
) -> int:
    """The exit status. An `attended` child keeps standard input, and is asked to finish at the first Ctrl-C."""
    with interruptible(), started(command, environment, output, attended=attended) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            if not attended:
                raise
            child.send_signal(signal.SIGINT)
            return child.wait()
