"""A secret that is known is in no member, wherever it stands and however it is written."""

import base64
import json
import re
import string
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envsnap.model.snapshot import LOG_MEMBER, Recording, Snapshot
from envsnap.redact.fields import mapped
from envsnap.redact.redactor import Redactor
from envsnap.supervise.log import BoundedLog
from envsnap.text import strip_escapes
from tests.redact.corpus import TOKENS, draw
from tests.support.bundles import SEEDED, rich_recording

SECRET = "u7Kd" + '9/Qm2+Xv5&Lp8"Wz3é4Tn6'
CUT = "\n[envsnap: 4096 bytes left out]\n"
ENCODINGS = [
    str,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe="")),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(json.dumps(text))[3:-3],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: repr(text.encode())[2:-1],
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.b64encode(b"u:" + text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(b"abc:" + text.encode() + b"!").decode(),
    lambda text: text.encode().hex(),
]


def pieces(text, size):
    return [text[start : start + size] for start in range(len(text) - size + 1)]


@SEEDED
@given(
    tail=st.text(string.ascii_letters + string.digits + string.punctuation + " é", max_size=20),
    encode=st.sampled_from(ENCODINGS),
    before=st.text(max_size=20),
    after=st.text(max_size=20),
    split=st.integers(0, 60),
)
def test_r5_any_secret_in_any_encoding_and_position(tail, encode, before, after, split):
    secret = f"{SECRET[:9]}{tail}7Hq2Zx9"
    written = encode(secret)
    text = f"{before} {written[:split]}\x1b[1;31m{written[split:]}{after}"
    shown = strip_escapes(Redactor([secret]).text(text))
    assert [piece for piece in pieces(written, 10) if piece in shown] == []


@pytest.mark.parametrize(
    "between", [CUT, "\n", "\r\n(Worker pid=7) other output\n", "\x1b[0m", "\0"]
)
@pytest.mark.parametrize("secret", [SECRET, TOKENS[0], "correct-horse-battery"])
def test_r5_a_secret_split_at_every_offset(secret, between):
    for offset in range(1, len(secret)):
        text = Redactor([secret]).text(f"<< {secret[:offset]}{between}{secret[offset:]} >>")
        assert [piece for piece in pieces(secret, 4) if piece in text] == [], offset


def test_r5_either_half_alone_beside_a_cut():
    for offset in range(1, len(SECRET)):
        for log in (f"<< {SECRET[:offset]}{CUT}>>", f"<<{CUT}{SECRET[offset:]} >>"):
            text = Redactor([SECRET]).text(log)
            assert CUT in text
            assert [piece for piece in pieces(SECRET, 3) if piece in text] == [], offset


def test_r5_the_bounded_log_leaves_no_half_of_a_token():
    token = TOKENS[0]
    for padding in range(0, len(token), 5):
        log = BoundedLog(head=200, middle=200, tail=200)
        log.write((" " * padding + f"{token} " * 1500).encode())
        assert log.dropped_bytes
        text = Redactor().text(log.value().decode())
        assert [piece for piece in pieces(token, 6) if piece in text] == []


def test_r5_a_secret_that_its_printer_shortened():
    token = TOKENS[2]
    text = Redactor([token]).text(f"input_value='{token[:14]}...{token[-12:]}'")
    assert text == "input_value='REDACTED_SECRET_1...REDACTED_SECRET_1'"


def test_r5_every_field_and_member_is_covered():
    secret = draw(24)
    rich = rich_recording()
    snapshot = mapped(rich.snapshot, lambda field: f"{field.text} {secret}")
    members = {f"files/{secret}": secret.encode(), LOG_MEMBER: secret.encode()}
    result = Redactor([secret]).recording(Recording(snapshot, members))
    assert len(result.members) == 2
    assert secret not in repr(result)
    assert msgspec.json.decode(msgspec.json.encode(result.snapshot), type=Snapshot)


def test_r5_a_secret_inside_a_terminal_link_goes():
    text = Redactor([SECRET]).text(f"\x1b]8;;http://h/{SECRET}\x1b\\link\x1b]8;;\x1b\\")
    assert text == "link"


def test_the_words_of_a_secret_stay_elsewhere():
    text = "production database, transformers"
    assert Redactor(["production-transformers-9"]).text(text) == text


def test_thousands_of_secrets_are_each_sought():
    secrets = [draw(20) for _ in range(1500)]
    log = "".join(f"Authorization: Bearer {secret}\nrefused {secret}\n" for secret in secrets)
    assert not set(re.findall(r"\w+", Redactor().text(log))) & set(secrets)
