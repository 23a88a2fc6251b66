"""Traced JAX functions as ONNX graphs. No layer is written here again: only the primitives they trace to."""
