"""IP, MAC and mail addresses, GPU UUIDs, and serial, card and phone numbers."""

import ipaddress
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.search import SearchText, Span

# Each pattern starts at a separator, which is far quicker to seek than a digit.
_IPV4 = r"\.(?<=\d\.)\d{1,3}\.\d{1,3}\.\d{1,3}(?!\d|\.\d)"
_IPV6 = r":(?<=[23f][0-9a-f]{3}:)(?<!\w.{5})[0-9a-f]{0,4}:[0-9a-f:]{1,34}(?!\w)"
_MAC = r"{0}(?<=[0-9a-f]{{2}}{0})[0-9a-f]{{2}}(?:{0}[0-9a-f]{{2}}){{4,18}}(?!\w)"
_INTERFACE = r"x(?<=(?:en|wl|ww)x)([0-9a-f]{12})(?![0-9a-z])"  # One that is named after its MAC.
_UUID = r"([0-9a-f]{8}(?:-[0-9a-f]{1,12}){0,4})(?![0-9a-z])"
_SERIAL = r"[\"']? {0,40}[:=] {0,8}[\"']?((?=[a-z-]{0,20}\d)[a-z0-9-]{6,40})(?![\w.(])"
_MAIL_DOMAIN = (
    r"@(?:[a-z0-9-]{1,63}\.){1,6}(?:com|net|org|edu|gov|io|ai|dev|info|cloud|tech|example|invalid"
    r"|internal|local|[a-z]{2}(?<!py|so|sh|mt))(?![\w(-]|\.\w)"
)

_MAIL_USER = r"(?<!\\)\w(?:[\w.+-]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2})*\Z"

_FIRST_NUMBER = lazy(r"(?<![\d.])\d{1,3}\Z|(?<=%[0-9A-F]{2})\d{1,3}\Z|(?<=\.\.)\d{1,3}\Z")
_PORT_OR_MASK = lazy(r"\]?:\d{2,5}(?!\d)|<\d{1,5}>|/\d\d?(?![\w.])")
_NETWORK = lazy(
    r"(?i)(?:://|@|(?:(?<![a-z])ips?|addr\w*|host\w*|inet|peer|gateway|proxy|server|client|nodes?"
    r"|workers?|master|from|connect\w*(?: to)?|bind|ping|ssh|reach)[\"'\s:=(\[]{1,8})\Z"
)
_VERSION = lazy(
    r"(?i)(?:[=<>~!]=|(?:version\w{0,8}|\bver|\bv|release|driver|kernel|firmware|build|rocm|\bhip|ccl|cann"
    r"|-smi|(?:\b|_|lib)(?:cu(?!rl|rrent|stom)|nv|npp)[\w-]*|tensorrt\w*|opencv[\w-]*)[\"'\s:=(|/-]{1,60}"
    r"|\A\W*[a-z][\w.]*(?:-[\w.]+)+ {2,}|-packages/[\w.]+-|(?<![\d.])\d+\.\d+(?:\.\d+)?-)\Z"
)
_AFTER_VERSION = lazy(r"\+\w|-(?!\d{1,3}\.\d{1,3}\.\d)\w|\.(?:dist-info|post|dev|tar|rc)|[a-z]")
_CARD = (
    r"{0}(?<=(?<![\w.-])[2-6]\d{{3}}{0})"
    r"(\d{{4}}{0}\d{{4}}{0}\d{{4}}|\d{{6}}{0}\d{{5}})(?![\w-]|[ .]\d)"
)
_PLAIN_CARD = r"[3-6](?<![\w.=/-].)(?:(?<!3)\d|(?<=3)(?=[47]))\d{14}(?![\w-]|\.\d)"
# Each with the number of digits that precede its match.
_PHONES = (
    (
        r"\+(?<![\w.+:\n]\+)(?!\d{1,9}(?![\d(-]|[ .][\d(]))[1-9]\d{0,2}"
        r"(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){7,12}(?![\w:]|\.\d)",
        0,
    ),
    (r"\((?<!\w\()[2-9]\d\d\) ?[2-9]\d\d[ .-]\d{4}(?![\w-])", 0),
    (r"-(?<=(?<![\w.-])[2-9]\d\d-)\d{3}-\d{4}(?![\w-])", 3),
    (r"\.(?<=(?<![\w.-])[2-9]\d\d\.)[2-9]\d\d\.\d{4}(?![\w-]|\.\d)", 3),
    (r"-(?<=(?<![\w.-])\d{3}-)\d\d-\d{4}(?![\w-])", 3),  # A social security number.
)
_NUMBER_LABELS = {
    **dict.fromkeys(("phone", "mobile", "tel(?<![a-z]tel)", "fax"), "phone number"),
    **dict.fromkeys(("whatsapp", "contact"), "phone number"),
    **dict.fromkeys(("card", "iban", "ssn", "passport"), "card or ID number"),
}
_LABELLED_NUMBER = (
    r"(?:[ _-]?(?:number|num|no))?(?: is)?\W{1,6}?"
    r"((?:\+|[a-z]{2})?\(?\d(?:[ ()-]{0,2}\d){6,30})(?![\w.]\w)"
)
_IN_CHINESE = lazy(r"(?:电话|手机号?|身份证号?|卡号)码?[是为:： ]{0,3}(\d[\d -]{6,22}[\dXx])")


def find_addresses(source: SearchText, versions: set[str]) -> Iterator[Span]:
    """Addresses and numbers, by their shapes. `versions` are known not to be addresses."""
    yield from _numbers(source)
    yield from _ipv4(source, versions)
    yield from _ipv6(source)
    yield from _hardware(source)


def pinned_versions(source: SearchText) -> Iterator[str]:
    """Four numbers that follow `==` once are a version elsewhere too."""
    return (found[1] for found in source.find(r"==(\d{1,3}(?:\.\d{1,3}){3})", "=="))


def find_mail_addresses(source: SearchText, others: Iterable[Span]) -> Iterator[Span]:
    """Mail addresses. `others` tells them from the password and host of a URL."""
    ends = {span.end for span in others}
    for found in source.find(_MAIL_DOMAIN, "@"):
        user = re.search(_MAIL_USER, source.before(found.start(), 64))
        is_other = found[0] == "@example.invalid" or {found.start(), found.start() + 1} & ends
        if user and user[0] != "git" and PREFIX not in user[0] and not is_other:
            start = found.start() - len(user[0])
            yield source.span(start, found.end(), "mail address", "EMAIL")


def _numbers(source: SearchText) -> Iterator[Span]:
    cards = [source.find_in_words(_CARD.format("-")), source.find_in_words(_PLAIN_CARD)]
    if any(source.find(r" \d\d\d\d(?: \d{4} |\d\d )\d{4}")):  # Far quicker to rule out.
        cards.append(source.find(_CARD.format(" ")))
    for found in itertools.chain(*cards):
        start = found.start() - 4 if found.lastindex else found.start()
        span = source.span(start, found.end(), "card number", "TEXT")
        is_sizes = all(int(group) % 8 == 0 for group in re.findall(r"\d+", span.value))
        in_row = source.before(span.start, 2)[:1].isdigit()
        if _passes_luhn(span.value) and not (found.lastindex and (is_sizes or in_row)):
            yield span
    for pattern, lead in _PHONES:
        matches = source.find_in_words(pattern) if lead else source.find(pattern, pattern[1])
        for found in matches:
            yield source.span(found.start() - lead, found.end(), "phone or ID number", "TEXT")
    for label, kind in _NUMBER_LABELS.items():
        for found in source.find(label + _LABELLED_NUMBER, label.partition("(")[0]):
            if label != "card" or len(found[1]) >= 12:
                yield source.span(*found.span(1), kind, "TEXT")
    for found in () if source.text.isascii() else _IN_CHINESE.finditer(source.text):
        yield source.span(*found.span(1), "phone or ID number", "TEXT")


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _ipv4(source: SearchText, versions: set[str]) -> Iterator[Span]:
    for found in source.find_in_words(_IPV4):
        first = _FIRST_NUMBER.search(source.before(found.start(), 7))
        if not first:
            continue
        span = source.span(found.start() - len(first[0]), found.end(), "IP address", "IP")
        if not _is_valid(span.value):
            continue
        is_nobodys = first[0] in ("0", "127", "255")
        if (
            not is_nobodys
            and source.starts_word(span.start)
            and _is_address(source, span, versions)
        ):
            yield span


@lru_cache(maxsize=1024)
def _is_valid(address: str) -> bool:
    return all(int(number) < 256 and number == str(int(number)) for number in address.split("."))


def _is_address(source: SearchText, span: Span, versions: set[str]) -> bool:
    """Four numbers are as often a version: `nvidia-curand-cu12==10.3.9.90`."""
    if _PORT_OR_MASK.match(source.text, span.end):
        return True
    before, after = source.before(span.start, 100), source.after(span.end, 16)
    if _NETWORK.search(before[-24:]):
        return True
    if span.value.startswith("192.168."):
        return not before.endswith("==")
    first, second = map(int, span.value.split(".")[:2])
    is_like_cuda = first < 10 or (first in (11, 12, 13) and second < 10)
    if is_like_cuda or span.value in versions or _AFTER_VERSION.match(after):
        return False
    return not _VERSION.search(before)


def _ipv6(source: SearchText) -> Iterator[Span]:
    for found in source.find_in_words(_IPV6):
        start = found.start() - 4
        text = source.lower[start : found.end()]
        for candidate in (text, text.rstrip(":"), text.rpartition(":")[0]):  # Less a port.
            try:
                address = ipaddress.IPv6Address(candidate)
            except ValueError:
                continue
            is_slice = re.fullmatch(r"\d+::\d*", candidate)
            if not is_slice and candidate[:2] not in ("fa", "fb", "ff") and candidate[-1] != ":":
                yield Span(start, start + len(candidate), "IP address", "IPV6", str(address))
            break


def _hardware(source: SearchText) -> Iterator[Span]:
    for separator in ":-":
        for found in source.find_in_words(_MAC.format(separator)):
            start = found.start() - 2
            digits = source.lower[start : found.end()].replace(separator, "")
            is_time = separator == "-" and digits.isdigit()
            if source.starts_word(start) and digits.strip("0f") and not is_time:
                yield Span(start, found.end(), "MAC address", "MAC", digits)
    for found in source.find_in_words(_INTERFACE):
        yield Span(*found.span(1), "MAC address", "MAC", found[1])
    for lead in ("gpu-", "mig-", r"uuid[\"']? {0,40}[:=] ?[\"']?"):
        for found in source.find(lead + _UUID, lead[:4]):
            is_own_id = source.style == "code" and lead.startswith("uuid")
            if not is_own_id and ("-" in found[1] or source.text[found.start()].isupper()):
                # By its start, since CUDA_VISIBLE_DEVICES takes a prefix.
                yield Span(*found.span(1), "GPU UUID", "UUID", found[1][:8])
    for name in (r"serial(?:[ _]?(?:number|no|num))?", "guid"):
        for found in source.find(name + _SERIAL, name[:4]):
            yield source.span(*found.span(1), "serial number", "SERIAL")
