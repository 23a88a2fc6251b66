"""Published models, by name."""
