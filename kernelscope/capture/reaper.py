"""Ending every process that a child left, wherever it went.

Run as a script, this waits for its standard input to close. That happens however kernelscope ends, even by SIGKILL,
and needs no help from a worker that is deep in TensorRT. So it imports nothing from kernelscope.
"""

import sys
from contextlib import suppress

MARKER = "KERNELSCOPE_CHILD"
"""nsys detaches an agent from its process tree. It is found again by this variable."""


def kill_marked(token: str) -> None:
    import psutil

    doomed: list[psutil.Process] = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARKER) == token:
                doomed += [process, *process.children(recursive=True)]
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(doomed, timeout=2)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_marked(sys.argv[1])
