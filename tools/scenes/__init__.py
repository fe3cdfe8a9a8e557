"""Renders furnished rooms as RGB-D frames with exact boxes. See README.md beside this file."""
