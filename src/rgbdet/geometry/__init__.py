"""Cameras, boxes, batches and the upright frame."""
