"""Setting up training for a folder of labelled images."""
