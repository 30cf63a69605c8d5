"""Where a replay runs: one interface, and a file for each place."""
