"""Runs first in each of the command's Pythons, as `sitecustomize`. It stands alone."""

import os
import sys

STACKS_VARIABLE = "ENVSNAP_STACKS"
MD5_VARIABLE = "ENVSNAP_REFUSE_MD5"
STACKS_SIGNAL = 61  # A real-time signal that neither engines nor their libraries use.


def _offer_stacks(path: str) -> None:
    import faulthandler

    try:
        faulthandler.register(STACKS_SIGNAL, os.open(path, os.O_WRONLY | os.O_APPEND))
    except OSError:
        return


def _refuse_md5(error_name: str) -> None:
    import _hashlib
    import hashlib
    from functools import partial
    from itertools import repeat

    real = hashlib.md5
    error = getattr(_hashlib, error_name, ValueError)
    spent = (None for _ in ())
    list(spent)
    refusals = map(spent.throw, map(error, repeat("[digital envelope routines] unsupported")))

    class openssl_md5:
        def __new__(cls, *data, **options):  # type: ignore[no-untyped-def]
            if options.get("usedforsecurity", True):
                return object.__new__(cls)
            return real(*data, **options)

        # OpenSSL's refusal has no frame of its own, and a frame would change the fingerprint.
        # Looking this up raises it through built-in functions alone.
        __init__ = property(partial(next, refusals))

    hashlib.md5 = openssl_md5


def _step_aside() -> None:
    """Leave sys.path as it would have been, and run the `sitecustomize` that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    if STACKS_VARIABLE in os.environ:
        _offer_stacks(os.environ[STACKS_VARIABLE])
    if MD5_VARIABLE in os.environ:
        _refuse_md5(os.environ[MD5_VARIABLE])
    _step_aside()
