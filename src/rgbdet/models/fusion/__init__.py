"""Where points meet the image."""
