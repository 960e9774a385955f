"""Where pairs belong: how TensorRT propagates them, the plan, and the choices that it leaves open."""
