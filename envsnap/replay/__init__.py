"""Rebuilding a recorded run, running it in a sandbox, and judging the result."""
