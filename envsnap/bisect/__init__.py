"""Searches built on replay: for the release, commit, difference or request behind a failure."""
