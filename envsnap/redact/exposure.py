"""Which removed secrets somebody must revoke. An example is removed too, but alarms nobody."""

import re

from envsnap.redact.search import SearchText, Span
from envsnap.redact.words import DOCUMENTED_KEY, is_opaque, is_placeholder_wording

_EXAMPLE = (
    r"(?i)(?:(?:sk|hf|my|your|some|test|fake|dummy|demo|example|api|key|token|secret|password|goes"
    r"|here)[-_]?){1,6}"
)
_VARIABLE_NAME = r"(?:[A-Z]+_)+(?:KEY|TOKEN|SECRET|PASSWORD)"
_MASKED_PART = r"\*{3}|(?i:x{4})|\.{3}|…|<[\w -]+>"
_LOCAL = ("local", "admin", "vllm", "sglang")
_COUNTING = "01234567890 abcdefghijklmnopqrstuvwxyz"
# Postman's id of a request, the code that opens a download which the reporter offers, and the key
# of an entry in a cache.
_NO_CREDENTIAL = r"(?i)(?:postman-token|提取码|\b(?:for|cache|object|block)[ _]key)\W+\Z"
# A word that a test hides in a prompt, to see whether the model recalls it.
_RECALL_TEST = r"(?i)(?<![\w-])secret(?: \w+ is)?\W+\Z"
# A download link that a service signed for a short while.
_EXPIRING_LINK = r"(?i)[?&;](?:(?:x-\w+-)?expires|ske)=|githubusercontent\.com/\S{1,200}\?jwt="


def is_exposed(source: SearchText, span: Span) -> bool:
    """Whether this secret, where it stands, may be a real key, token or password."""
    value = span.value
    if span.kind == "private key":
        return True
    if value in (DOCUMENTED_KEY, DOCUMENTED_KEY.rstrip("123")) or re.fullmatch(
        f"{_EXAMPLE}|{_VARIABLE_NAME}", value
    ):
        return False
    is_masked = re.search(_MASKED_PART, value) or source.text.startswith("...", span.end)
    before = source.before(span.start)
    if before.endswith(("?key=", "&key=")) and not _is_mixed_word(value):  # It looks something up.
        return False
    if (is_masked or re.search(_RECALL_TEST, before)) and not is_opaque(value):
        return False
    if re.search(_NO_CREDENTIAL, before) or _is_in_expiring_link(source, span):
        return False
    if "password" in span.kind or not _is_made_up(value):  # People do choose 123456.
        return True
    return _is_a_servers(source, span)


def _is_mixed_word(value: str) -> bool:
    return "/" not in value and value not in (value.lower(), value.upper())


def _is_a_servers(source: SearchText, span: Span) -> bool:
    """Whether it follows its flag, or stands among the arguments that a server logged."""
    name = re.search(r"(--[\w-]*|api_)key\W+\Z", source.before(span.start))
    if not name:
        return False
    return name[1] != "api_" or bool(re.search("args[:=]", source.before(span.start, 8000)))


def _is_made_up(value: str) -> bool:
    """As one fills in a key that a client demands and no server checks: `sk-1234`, `tk-none`."""
    parts = re.findall(r"[^\W\d_]+|\d+", value.lower())
    return all(
        part in _COUNTING or part in _LOCAL or len(set(part)) == 1 or is_placeholder_wording(part)
        for part in parts
    )


def _is_in_expiring_link(source: SearchText, span: Span) -> bool:
    head = _first_word(source.before(span.start, 4000)[::-1])[::-1]
    rest = _first_word(source.after(span.start, 4000))
    return "?" in head and bool(re.search(_EXPIRING_LINK, head + rest))


def _first_word(text: str) -> str:
    found = re.match(r"[^\s\x1f\"']+", text)
    return found[0] if found else ""
