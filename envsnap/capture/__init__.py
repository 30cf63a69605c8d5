"""From a command or a live server to a recording."""
