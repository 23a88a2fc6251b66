"""The largest inputs accepted. Each is far above real use, and is checked before the memory is asked for."""

CFG_BYTES = 1 << 20
LABEL_BYTES = 1 << 20
NAMES_BYTES = 16 << 20
LIST_BYTES = 1 << 30
ANNOTATION_BYTES = 2 << 30
ARRAY_BYTES = 8 << 30  # an IDX file or a text corpus, unpacked
IMAGE_BYTES = 1 << 30
IMAGE_PIXELS = 1 << 30
LAYERS = 5_000
WEIGHTS = 1 << 31  # floats in a network
LAYER_OUTPUT = 1 << 30  # floats in one layer's output for one image
BATCH = 1 << 16
WINDOW = 255  # a kernel's or pool's size, stride, dilation or padding
