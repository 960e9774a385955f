from pathlib import Path

import onnxruntime

from kernelscope.graph.ir import runtime


def test_a_gpu_is_used_only_if_its_provider_can_multiply(monkeypatch):
    """The CPU's provider stands in for CUDA's."""
    monkeypatch.setattr(runtime, "_CUDA", "CPUExecutionProvider")
    monkeypatch.setattr(onnxruntime, "preload_dlls", list, raising=False)
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, options, **_: session(model, options))
    assert runtime.quickest(Path("model.onnx"), 1) == runtime.Mode(quick=True, gpu=1)

    def fail(*_):
        raise RuntimeError("cuDNN is missing")

    monkeypatch.setattr(session, "run", fail)
    assert runtime.quickest(Path("model.onnx"), 1) == runtime.QUICK
