"""Reads the bug reports that people paste."""
