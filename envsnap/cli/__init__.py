"""The command line: a file per command, which parses, calls the library and renders."""
