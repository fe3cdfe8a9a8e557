"""Fits the bundled model's naming layer, for typed names and for teaching."""
