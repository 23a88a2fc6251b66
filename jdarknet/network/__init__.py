"""The graph of layers: building it, running it, and its weights."""
