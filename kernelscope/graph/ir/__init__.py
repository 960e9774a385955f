"""ONNX files: opening, running and writing them, and the primitives that edit them."""
