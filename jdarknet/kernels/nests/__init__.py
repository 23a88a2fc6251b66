"""The loop nests, which know nothing of Darknet, and the parts that they share."""
