"""From a log to its root cause, and from that to a fingerprint."""
