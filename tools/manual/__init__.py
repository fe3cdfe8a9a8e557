"""Builds the manual: its pictures, and the pages that are generated from the code."""
