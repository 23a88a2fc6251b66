"""From trained floats to 8 bits, with some images and no further training."""
