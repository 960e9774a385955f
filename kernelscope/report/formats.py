"""What report was asked for."""

from dataclasses import dataclass
from pathlib import Path

from kernelscope.support.errors import KernelscopeError

_BY_SUFFIX = {
    ".perfetto.json": "perfetto", ".json": "json", ".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv",
    ".parquet": "parquet", ".onnx": "onnx", ".txt": "text",
}  # fmt: skip


@dataclass(frozen=True)
class Request:
    format: str | None = None
    output: Path | None = None
    by: str | None = None
    model: Path | None = None
    width: int = 80
    colour: bool = False
    invocation: str | None = None
    """The command that asked, for a next step that adds an option to it."""
    paths: tuple[Path, ...] = ()
    """The files that the user named, for a next step on the user's own terminal."""

    def named_format(self) -> str:
        chosen = self.format or ("text" if self.output is None else None)
        if self.output is not None and chosen is None:
            chosen = next((name for end, name in _BY_SUFFIX.items() if self.output.name.lower().endswith(end)), None)
        if chosen is None:
            raise KernelscopeError(
                f"{self.output} has no suffix that names a format.\nUse {', '.join(_BY_SUFFIX)}, or add --format."
            )
        return chosen

    def chosen_format(self) -> str:
        chosen = self.named_format()
        if chosen in ("parquet", "onnx") and self.output is None:
            raise KernelscopeError(f"The {chosen} format is binary.\nName a file with -o.")
        if chosen == "onnx" and self.model is None:
            raise KernelscopeError(
                f"{self.output} is to be an annotated copy of your model.\nName the model with --model."
            )
        return chosen
