"""Telling fast that a block of output holds none of some words, which is nearly always so."""

import functools
from collections.abc import Callable, Iterable


def words_in(block: bytes, words: Iterable[bytes]) -> list[bytes]:
    # Looking for one byte is ten times faster again, and often settles it.
    possible = (word for word in words if all(byte in block for byte in word))
    return [word for word in possible if _memmem()(block, len(block), word, len(word))]


@functools.cache
def _memmem() -> Callable[[bytes, int, bytes, int], object]:
    """libc's search, which is over twice as fast as Python's."""
    try:
        import ctypes

        memmem = ctypes.CDLL(None).memmem
    except (ImportError, AttributeError):
        return lambda block, _, word, __: word in block
    memmem.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    memmem.restype = ctypes.c_void_p
    return memmem
