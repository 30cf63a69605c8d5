"""From recorded packages to an installed, read-only environment."""
