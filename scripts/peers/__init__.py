"""Other runtimes, for the benchmarks. Each runs in a process of its own, which never imports JAX."""
