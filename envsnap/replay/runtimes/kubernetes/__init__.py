"""A replay as a Kubernetes Job."""
