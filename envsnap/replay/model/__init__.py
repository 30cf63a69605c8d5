"""Finding the recorded model, and showing the sandbox its files and nothing else."""
