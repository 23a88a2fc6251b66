"""The host side: lists, labels, images and augmentation."""
