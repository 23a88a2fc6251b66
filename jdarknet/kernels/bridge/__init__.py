"""From LLVM IR to calls that XLA makes, on its own threads."""
