"""Detections as pictures, and in the formats that other programs read."""
