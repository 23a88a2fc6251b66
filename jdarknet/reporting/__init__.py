"""Where a trained network fails: curves, confusions and sheets of its worst images."""
