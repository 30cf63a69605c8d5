"""From a server that is running already, or has died, to a recording."""
