"""The output of the Triton Inference Server's tools."""
