"""Faster R-CNN's two stages. Boxes are left, top, right and bottom, in pixels from the image's corner."""
