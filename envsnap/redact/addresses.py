"""IP, MAC and mail addresses, serial numbers and GPU UUIDs."""

import ipaddress
import re
from collections.abc import Iterable, Iterator

from envsnap.redact.page import Page, Span
from envsnap.redact.placeholders import PREFIX

# Each pattern starts at a separator, which is far quicker to seek than a digit.
_IPV4 = r"\.(?<=\d\.)\d{1,3}\.\d{1,3}\.\d{1,3}(?!\d|\.\d)"
_IPV6 = r":(?<=[23f][0-9a-f]{3}:)(?<!\w.{5})[0-9a-f]{0,4}:[0-9a-f:]{1,34}(?!\w)"
_MAC = r"{0}(?<=[0-9a-f]{{2}}{0})[0-9a-f]{{2}}(?:{0}[0-9a-f]{{2}}){{4,18}}(?!\w)"
_UUID = r"([0-9a-f]{8}(?:-[0-9a-f]{1,12}){0,4})(?![0-9a-z])"
_SERIAL = r"[\"']? {0,40}[:=] {0,8}[\"']?((?=[a-z-]{0,20}\d)[a-z0-9-]{6,40})(?![\w.(])"
_MAIL_DOMAIN = (
    r"@(?:[a-z0-9-]{1,63}\.){1,6}(?:com|net|org|edu|gov|io|ai|dev|info|cloud|tech|example|invalid"
    r"|internal|local|[a-z]{2}(?<!py|so|sh|mt))(?![\w(-]|\.\w)"
)

_FIRST_NUMBER = re.compile(r"(?<![\d.])\d{1,3}\Z|(?<=%[0-9A-F]{2})\d{1,3}\Z|(?<=\.\.)\d{1,3}\Z")
_NETWORK = re.compile(
    r"(?i)(?:://|@|(?:(?<![a-z])ips?|addr\w*|host\w*|inet|peer|gateway|proxy|server|client|node"
    r"|master|from|connect\w*(?: to)?|bind|ping|ssh)[\"'\s:=(\[]{1,6})\Z"
)
_VERSION = re.compile(
    r"(?i)(?:[=<>~!]=|(?:version\w{0,8}|\bver|release|driver|kernel|firmware|build|rocm|\bhip|ccl|cann"
    r"|(?:\b|_|lib)(?:cu(?!rl|rrent|stom)|nv|npp)[\w-]*|tensorrt\w*|opencv[\w-]*)[\"'\s:=(|/-]{1,60}"
    r"|\A\W*[a-z][\w.]*(?:-[\w.]+)+ {2,}|-packages/[\w.]+-|(?<![\d.])\d+\.\d+(?:\.\d+)?-)\Z"
)
_AFTER_VERSION = re.compile(
    r"\+\w|-(?!\d{1,3}\.\d{1,3}\.\d)\w|\.(?:dist-info|post|dev|tar|rc)|[a-z]"
)


def find_addresses(page: Page, versions: set[str]) -> Iterator[Span]:
    yield from _ipv4(page, versions)
    yield from _ipv6(page)
    yield from _hardware(page)


def pinned_versions(page: Page) -> Iterator[str]:
    """Four numbers that follow `==` once are a version elsewhere too."""
    return (found[1] for found in page.find(r"==(\d{1,3}(?:\.\d{1,3}){3})"))


def find_mail_addresses(page: Page, others: Iterable[Span]) -> Iterator[Span]:
    """`others` tells them from the password and host of a URL."""
    ends = {span.end for span in others}
    for found in page.find(_MAIL_DOMAIN, "@"):
        user = re.search(r"(?<!\\)\w[\w.+-]*\Z", page.before(found.start(), 64))
        is_other = found[0] == "@example.invalid" or {found.start(), found.start() + 1} & ends
        if user and user[0] != "git" and PREFIX not in user[0] and not is_other:
            start = found.start() - len(user[0])
            if page.style != "code" or re.search("[\"'#]", page.before(start, 200)):
                yield page.span(start, found.end(), "mail address", "EMAIL")


def _ipv4(page: Page, versions: set[str]) -> Iterator[Span]:
    for found in page.find(_IPV4):
        first = _FIRST_NUMBER.search(page.before(found.start(), 7))
        if not first:
            continue
        span = page.span(found.start() - len(first[0]), found.end(), "IP address", "IP")
        numbers = span.value.split(".")
        if any(int(number) > 255 or number != str(int(number)) for number in numbers):
            continue
        is_nobodys = numbers[0] in ("0", "127", "255")
        if not is_nobodys and page.starts_word(span.start) and _is_address(page, span, versions):
            yield span


def _is_address(page: Page, span: Span, versions: set[str]) -> bool:
    """Four numbers are as often a version: `nvidia-curand-cu12==10.3.9.90`."""
    before, after = page.before(span.start, 100), page.after(span.end, 16)
    if re.match(r":\d{2,5}(?!\d)|/\d\d?(?![\w.])", after) or _NETWORK.search(before[-24:]):
        return True
    if span.value.startswith("192.168."):
        return not before.endswith("==")
    if span.value.index(".") == 1 or span.value in versions or _AFTER_VERSION.match(after):
        return False
    return not _VERSION.search(before)


def _ipv6(page: Page) -> Iterator[Span]:
    for found in page.find(_IPV6):
        start = found.start() - 4
        text = page.lower[start : found.end()]
        for candidate in (text, text.rstrip(":"), text.rpartition(":")[0]):  # Less a port.
            try:
                address = ipaddress.IPv6Address(candidate)
            except ValueError:
                continue
            is_slice = re.fullmatch(r"\d+::\d*", candidate)
            if not is_slice and candidate[:2] not in ("fa", "fb", "ff") and candidate[-1] != ":":
                yield Span(start, start + len(candidate), "IP address", "IPV6", str(address))
            break


def _hardware(page: Page) -> Iterator[Span]:
    for separator in ":-":
        for found in page.find(_MAC.format(separator)):
            start = found.start() - 2
            digits = page.lower[start : found.end()].replace(separator, "")
            is_time = separator == "-" and digits.isdigit()
            if page.starts_word(start) and digits.strip("0f") and not is_time:
                yield Span(start, found.end(), "MAC address", "MAC", digits)
    for found in page.find(r"x(?<=(?:en|wl|ww)x)([0-9a-f]{12})(?![0-9a-z])"):  # Interface names
        yield Span(*found.span(1), "MAC address", "MAC", found[1])
    for lead in ("gpu-", "mig-", r"uuid[\"']? {0,40}[:=] ?[\"']?"):
        for found in page.find(lead + _UUID, lead[:4]):
            if "-" in found[1] or page.text[found.start()].isupper():
                # By its start, since CUDA_VISIBLE_DEVICES takes a prefix.
                yield Span(*found.span(1), "GPU UUID", "UUID", found[1][:8])
    for name in (r"serial(?:[ _]?(?:number|no|num))?", "guid"):
        for found in page.find(name + _SERIAL, name[:4]):
            yield page.span(*found.span(1), "serial number", "SERIAL")
