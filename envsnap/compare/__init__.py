"""What differs between two runs, or between the nodes of one."""
