"""Ways to compute one convolution. Each takes NHWC input, HWIO weights and a `Window`."""
