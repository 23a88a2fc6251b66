"""Detections as a value, as pictures, and in the formats that other programs read."""
