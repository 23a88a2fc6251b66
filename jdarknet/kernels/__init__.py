"""How a CPU runs the operations: loop nests, generated for each shape and called from XLA. See docs/kernels.md."""
