"""Turns what the user names (a file, standard input, a link, an issue) into a recording."""
