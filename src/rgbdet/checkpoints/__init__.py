"""Saving, loading and importing models."""
