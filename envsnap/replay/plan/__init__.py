"""What a replay will do, and how that differs from the record. Nothing here has side effects."""
