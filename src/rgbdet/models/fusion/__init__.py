"""The layers that fuse point features with image features and 2D boxes."""
