"""Image streams: from photos to maps of features."""
