"""What a name says of its value: `password` holds a secret, `key` may, `stop_token` does not."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from envsnap.engines.names import is_secret_name, name_words, word_set
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.words import COMMON, DOCUMENTED_KEY, is_opaque, is_stand_in, looks_random

SCHEME = lazy(r"(?i)(?:bearer|basic|token|apikey|api-key|digest|negotiate)(?: +|%20)")

_PASSWORDS = word_set("password passwords passwd passphrase passcode pass pwd pw psw pswd pword")
_SECRETS = ("secret", "apikey", "accesskey", "secretkey", "authtoken", "apitoken", "accesstoken")
_TOKEN_OWNERS = word_set("hf hub api auth access refresh session github gh gitlab bearer app")
# Before any other word, a "pass" is as likely a compiler's.
_PASS_OWNERS = r"db|e?mail|smtp|ftp|ssh|sudo|user|admin|root|login|proxy|redis|\w*sql|pg|store|key"
_HINTS = word_set("""
    ak sk creds cred tok jwt mnemonic license licence wandb openai anthropic logins accounts users
    salt
    """)
# Last words that say something about a secret, and do not hold it.
_ABOUT = word_set("""
    name names env var ref type kind mode method length len size count num id ids idx index url uri
    endpoint header field fields provider class cls enabled required prefix ttl timeout expiry file
    path dir sock error version format config pattern regex re prompt label message msg help scheme
    algorithm template source backend
    """)
_OTHER_KEYS = word_set("""
    cache sort hash primary foreign partition dispatch lookup row group public pub idempotency
    object routing block graph dict state missing unexpected metric column input output weight layer
    request
    """)
_MODELS_TOKENS = word_set("""
    eos bos pad unk sep cls mask stop start end image video audio special think per first next last
    max min new sampled output input generated draft target current prev yes no
    """)
_TECHNICAL = lazy(r"(?i)(?:b?float|u?int|oauth|base|sha|utf|layer|llama|qwen|[hr]s)[\d_-]")
_PLACE = lazy(r"(?:~|\.{1,2})?/[\w.-]+/|[a-z]{2,9}://|[\w./-]+\.(?:json|txt|pem|ya?ml|key)\Z")
_NAME_OF_A_SECRET = lazy(r"[A-Z]+(?:_[A-Z]+)+|(?i:(?:x-)?api-key|authorization|cookie)")
_SPECIAL_TOKEN = lazy(r"\W*<.*>\W*|\[/?\w+\]")
_SENTENCE = lazy(r"(?:[^\W_][\w'’,.!?:()-]* ){2,}[\w'’,.!?:() -]+")


class Certainty(IntEnum):
    """How surely a name holds a secret. The less sure, the more its value must look like one."""

    POSSIBLE = 0
    LIKELY = 1
    SURE = 2


class SecretName(NamedTuple):
    """The kind of secret that a name stands for."""

    kind: str
    certainty: Certainty

    def at_most(self, certainty: Certainty) -> "SecretName":
        """The same kind, no surer than `certainty`."""
        return SecretName(self.kind, min(self.certainty, certainty))


PASSWORD = SecretName("password", Certainty.SURE)


@lru_cache(maxsize=4096)
def secret_name(name: str) -> SecretName | None:
    """What secret a variable, key, flag or header of this name holds, if any."""
    words = name_words(name)
    while len(words) > 1 and words[-1].isdigit():
        words.pop()
    if words[-3:] == ["access", "key", "id"]:
        return SecretName("API key", Certainty.LIKELY)
    if PREFIX in name or not words or words[-1] in _ABOUT or name == "OLDPWD":
        return None
    before, last = ["", *words][-2], words[-1].rstrip("0123456789")
    is_variable = name.isupper() or name.startswith("--")
    is_joined = name.isupper() and re.fullmatch(r"(?!by|com|sur|multi|one)\w+(?:pass|pwd?)", last)
    if re.search(rf"(?:\A|_)(?:(?:{_PASS_OWNERS})_?(?:pass|pwd?)|auth_code)\Z", f"{before}_{last}"):
        return PASSWORD
    if last in _PASSWORDS or last.endswith(("password", "passwd")) or is_joined:
        is_compiler_pass = last == "pass" and not (is_variable and name != "PASS")
        return SecretName("password", Certainty.POSSIBLE) if is_compiler_pass else PASSWORD
    if last == "pin":
        return PASSWORD if name.isupper() and before not in ("cpu", "numa", "mpi") else None
    if last in ("cookie", "authorization"):
        return SecretName(f"{last} header", Certainty.SURE)
    if last.endswith(_SECRETS) or name.endswith("_SK"):
        return SecretName("API key" if last.endswith("key") else "secret", Certainty.SURE)
    if last.endswith(("key", "keys")):
        if is_secret_name(f"{before}_{last}"):
            return SecretName("API key", Certainty.SURE)
        certainty = Certainty.LIKELY if is_secret_name(name) else Certainty.POSSIBLE
        return None if before in _OTHER_KEYS else SecretName("API key", certainty)
    if last.endswith(("token", "tokens")):
        if before in _TOKEN_OWNERS or name in ("--token", "TOKEN"):
            return SecretName("token", Certainty.SURE if last == "token" else Certainty.LIKELY)
        certainty = Certainty.LIKELY if last == "token" else Certainty.POSSIBLE
        return None if before in _MODELS_TOKENS else SecretName("token", certainty)
    if is_secret_name(name) or last in ("creds", "ak", "sk"):
        return SecretName("secret", Certainty.LIKELY)
    if last in _HINTS or {"token", "key", "pw", "pwd"} & set(words):
        return SecretName("secret", Certainty.POSSIBLE)
    return None


def holds_secret(name: SecretName, value: str) -> bool:
    """Whether this value, given under such a name, is a secret."""
    if is_stand_in(value) or value == DOCUMENTED_KEY:
        return False
    if _PLACE.match(value) and not looks_random(value):
        return False
    if _NAME_OF_A_SECRET.fullmatch(value) and secret_name(value):
        return False
    if name.certainty == Certainty.SURE:
        if name.kind == "token" and (value.lower() in COMMON or _SPECIAL_TOKEN.fullmatch(value)):
            return False
        return name.kind == "password" or is_opaque(value) or not _SENTENCE.fullmatch(value)
    if len(value) < 8 or re.search(r"[\s<>|\[\]{}]|;\w+=|\A-?\d*\.?\d+(?:e-?\d\d)?\Z", value):
        return False
    if is_opaque(value):
        if re.search(r"@\d+@\d+@", value):  # A KV store's key: a model, two ranks and a hash.
            return False
        return "/" not in value or looks_random(value)
    if _TECHNICAL.match(value) or "/" in value or not value.isascii():
        return False
    if re.fullmatch(r"[A-Za-z]{3,}\d{3,}\W?|(?=.*[A-Za-z]{2})(?=.*\d).*[!@#$%^&*].*", value):
        return True
    is_chosen = re.search(r"(?i)secret|passw|[a-z]{2}.*\d|\d.*[a-z]{2}|[a-z]{16}", value)
    return name.certainty == Certainty.LIKELY and bool(is_chosen) and value.count(".") < 2
