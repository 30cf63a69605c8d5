"""From a machine to its facts: a file for each subject."""
