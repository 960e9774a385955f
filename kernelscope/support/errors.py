"""Errors that the user can act on. Each carries the exit status of the command line."""

from kernelscope.support.version import __version__


class KernelscopeError(Exception):
    """Bad usage or input. The message names the file, the cause and the next step."""

    exit_status = 2


class MissingRequirement(KernelscopeError):
    """The machine lacks a GPU, a program or a package."""

    exit_status = 3


class InternalError(KernelscopeError):
    """A fault in kernelscope itself. Its argument says what went wrong."""

    def __str__(self) -> str:
        return (
            f"{self.args[0].rstrip('.')}.\nThis is a fault in kernelscope {__version__}, not in your files. "
            "Please report it to the project, with this message, the command and, if you can share it, the model."
        )


class UnrecognisedInput(KernelscopeError):
    """A file in no known format: an error when named, passed over when found in a folder."""


class EmptyInput(UnrecognisedInput):
    """In a folder, this is no bystander: it is most likely a capture that failed."""
