"""Scores, from boxes alone."""
