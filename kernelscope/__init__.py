"""Find out why a TensorRT INT8 engine is no faster than FP16.

The names in `__all__` are the public API. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from kernelscope.capture.marks import inference
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.version import __version__

if TYPE_CHECKING:
    from kernelscope.api import (
        AnalysisResult,
        ComparisonResult,
        EvaluateResult,
        FixResult,
        LintResult,
        analyze,
        compare,
        evaluate,
        fix,
        lint,
    )

__all__ = [
    "AnalysisResult",
    "ComparisonResult",
    "EvaluateResult",
    "FixResult",
    "KernelscopeError",
    "LintResult",
    "__version__",
    "analyze",
    "compare",
    "evaluate",
    "fix",
    "inference",
    "lint",
]


def __getattr__(name: str) -> Any:
    # The API needs pandas, which the command line must not wait for.
    if name in __all__:
        from kernelscope import api

        return getattr(api, name)
    raise AttributeError(f"module 'kernelscope' has no attribute {name!r}")
