"""What the program is doing, on stderr, once the work has taken long enough to wonder."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from kernelscope.support.text import printable, shorten

QUIET_S = 2.0
HEARTBEAT_S = 30.0
_step = ""
_began: float | None = None
_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)
_is_aside = ContextVar("is_aside", default=False)


def step(text: str) -> None:
    """Name the current step. Cheap, and silent outside `showing`."""
    global _step
    _step = _step if _is_aside.get() else text
    check()


def check() -> None:
    """Long work calls this where it can be stopped."""
    _check.get()()


@contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """`check` is called at each step of this thread, and stops long work by raising."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


@contextmanager
def aside() -> Iterator[None]:
    """For a thread that works beside the one whose steps are shown. It only says what it begins."""
    token = _is_aside.set(True)
    try:
        yield
    finally:
        _is_aside.reset(token)


def say(text: str) -> None:
    """A line that stays."""
    if sys.stderr:
        print(printable(text), file=sys.stderr, flush=True)


def note(text: str) -> None:
    """A line that stays, once the work has taken long enough to wonder."""
    if _began is not None and time.monotonic() - _began > QUIET_S:
        say(text)


@contextmanager
def showing(title: str, *, logged: bool = False, lasting: bool = False) -> Iterator[None]:
    """Show a spinner on a terminal. With `logged`, also leave lines in a log or a pipe. `lasting` has no first line."""
    if logged:
        say(title)
    with nullcontext() if _is_aside.get() else _watching(title, leaves_lines=logged or lasting):
        yield


@contextmanager
def _watching(title: str, *, leaves_lines: bool) -> Iterator[None]:
    global _began
    done, outer = threading.Event(), _began
    began = _began = time.monotonic()
    step("")

    def describe() -> str:
        return printable(f"{title} ({time.monotonic() - began:.0f} s)" + (f": {_step}" if _step else ""))

    def spin() -> None:
        if done.wait(QUIET_S):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        console, spinner = Console(stderr=True), Spinner("dots")
        with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
            while not done.is_set():
                spinner.update(text=Text(shorten(describe(), console.width - 3)))
                done.wait(0.2)

    def beat() -> None:
        while leaves_lines and not done.wait(HEARTBEAT_S):
            say(f"  {describe()}")

    watcher = threading.Thread(target=spin if sys.stderr and sys.stderr.isatty() else beat, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        _began = outer
        watcher.join()
