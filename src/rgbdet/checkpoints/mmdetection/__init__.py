"""Checkpoints from mmdetection3d and the code bases built on it."""
