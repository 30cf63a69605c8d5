"""A recording as people and scripts read it: terminal, JSON, Markdown and HTML."""
