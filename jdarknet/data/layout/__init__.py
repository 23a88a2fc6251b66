"""Where a data set keeps its images, labels, class names and splits, as its tool exported it."""
