"""The records. A new field needs a default, so that bundles written before it still open."""
