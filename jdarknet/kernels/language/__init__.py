"""A small typed language that prints LLVM IR."""
