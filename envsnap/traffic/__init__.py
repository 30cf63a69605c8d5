"""The requests that a server received: recording them, and reading and writing them as text."""
