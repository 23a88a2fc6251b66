"""Arguments and printing: one file per Darknet command family."""
