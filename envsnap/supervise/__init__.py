"""Running a command as if unwrapped, while watching its output, processes and progress."""
