"""`kernelscope doctor --self-test`: whether kernelscope can be trusted on this TensorRT and this GPU."""
