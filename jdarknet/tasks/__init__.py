"""Whole jobs built on a network: detecting, classifying, text, export."""
