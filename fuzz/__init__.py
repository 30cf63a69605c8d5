"""Fuzzing of the parsers that read a stranger's input. It runs by hand, never in CI."""
