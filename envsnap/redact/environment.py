"""Which values of environment variables are secret, and which are plainly harmless."""

import os
import re
from collections.abc import Iterator, Mapping

from envsnap.engines.names import is_secret_name, name_words, word_set
from envsnap.engines.variables import is_recorded, looks_secret
from envsnap.redact.patterns import lazy
from envsnap.redact.secret_names import PASSWORD, Certainty, holds_secret, secret_name
from envsnap.redact.words import is_hex, looks_random

_ABOUT = word_set("""
    file path dir sock socket pwd url uri endpoint host name names type mode method user username
    region enabled format version
    """)
_IDENTIFIERS = word_set("""
    commit sha sha1 sha256 hash digest rev revision ref version id uuid guid tag image build host
    hostname name model branch checksum pod node job
    """)
_ABOUT_SOMEONE = word_set("""
    pin otp totp cvv ssn code pw psw sk ak salt user username usr login logname who me name
    firstname lastname surname nick nickname person author owner operator patient employee student
    member contact email mail phone mobile birth dob age address city zip company corp org
    organization organisation employer customer client tenant team group department lab entity
    project workspace namespace account acct subscription billing partition bucket host hostname
    domain server site cluster id uid ssh remote proxy registry
    """)
_ABOUT_SOFTWARE = word_set("model backend dtype test mode method parser kernel gpu device layer")
_NUMBER = r"[+-]?\d{1,6}(?:\.\d{1,6})?(?:e[+-]?\d{1,2})?|\d{1,2}(?:,\d{1,2}){1,15}"
_SHORT_WORD = r"[a-z]{1,14}(?:\d{1,2}[a-z]{0,2}){0,2}(?:[_-][a-z]{0,10}(?:\d{1,2}[a-z]?){0,2}){0,2}"
_ASSIGNMENT = lazy(
    r"""(?m)^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\r\n]*))"""
)


def is_harmless_variable(name: str, value: str) -> bool:
    """Whether a bundle may hold the value of a variable that the reporter's code looked up.

    That is a boolean, a short word or a small number, under a name that suggests no secret, person,
    company or account.
    """
    words = set(name_words(name))
    if words & _ABOUT_SOFTWARE:
        words -= {"name", "id"}
    if looks_secret(name) or any(word.endswith(("user", "pin")) for word in words):
        return False
    if value.lower() in ("", "true", "false", "yes", "no", "on", "off", "none", "0", "1"):
        return True
    if words & _ABOUT_SOMEONE or secret_name(name) == PASSWORD:
        return False
    is_one_case = value.islower() or value.isupper()
    is_word = is_one_case and len(value) <= 20 and re.fullmatch(_SHORT_WORD, value.lower())
    return bool(is_word or re.fullmatch(_NUMBER, value))


def assignments(text: str) -> Iterator[tuple[str, str]]:
    """The names and values that a `.env` file, or a like list of settings, assigns."""
    for name, double, single, bare in _ASSIGNMENT.findall(text):
        yield name, double or single or bare.partition(" #")[0].strip()


def secret_variables(environ: Mapping[str, str]) -> Iterator[str]:
    """The values that are secrets, whether or not their variables are recorded."""
    for name, value in environ.items():
        words = name_words(name)
        if not words or _is_path(value):
            continue
        if looks_secret(name) and (words[-1] not in _ABOUT or name.endswith("_PWD")):
            if is_secret_name(name) or not re.fullmatch(r"[a-z]{1,9}|[\d.]{1,7}", value):
                yield value
        elif _is_secret_by_looks(name, value):
            yield value


def _is_secret_by_looks(name: str, value: str) -> bool:
    if (meaning := secret_name(name)) and name != "PWD" and holds_secret(meaning, value):
        return True
    is_described = is_recorded(name) or _IDENTIFIERS.intersection(name_words(name))
    return not is_described and _is_opaque(value)


def secret_settings(text: str) -> Iterator[str]:
    """The secrets in a file that exists to hold them, such as `.env` or `credentials.py`."""
    pairs = list(assignments(text))
    for name, value in pairs:
        yield from secret_variables({name: value})
        is_chosen = holds_secret(PASSWORD.at_most(Certainty.POSSIBLE), value)
        if is_chosen and not is_recorded(name) and not _IDENTIFIERS.intersection(name_words(name)):
            yield value
    if not pairs and len(text.split()) == 1:  # A file that is one token.
        yield text


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too, but names no folder that exists."""
    first = re.match(r"/[\w.-]+", value)
    return bool(first and os.path.lexists(first[0]))


def _is_opaque(value: str) -> bool:
    """Whatever its name, nothing but a credential looks like this."""
    is_token = re.fullmatch(r"[\w+/=-]{20,}", value) and re.search(r"[A-Za-z0-9]{16}", value)
    is_commit = is_hex(value) and len(value) in (40, 64)
    return bool(is_token) and looks_random(value) and not is_commit
