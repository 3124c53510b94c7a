"""Measuring an index with `evaluate`, and choosing one with `tune`."""
