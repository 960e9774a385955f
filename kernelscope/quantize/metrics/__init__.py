"""The one definition of accuracy. A runtime, on the CPU or the GPU, only returns outputs."""
