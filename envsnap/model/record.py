"""The base of every record."""

from msgspec import Struct


class Record(Struct, frozen=True):
    """Immutable and typed. None, or an empty collection, means "not known", never "no"."""
