import pytest

from envsnap.traffic.ledger import LARGEST_BODY, MOST_REQUESTS, Conversation, Ledger

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def post(body, headers=b"", path=b"/v1/completions"):
    return b"POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (path, headers, len(body), body)


def talk(*turns, step=10**9, ledger=None):
    """Each turn is (speaker, bytes), where None for the bytes closes the connection."""
    ledger = ledger or Ledger()
    conversation = Conversation(ledger)
    for speaker, data in turns:
        if data is None:
            conversation.closed_by(speaker)
        for at in range(0, len(data or b""), step):
            conversation.heard(speaker, data[at : at + step])
    return [(r["body"], r["status"], r["answer"], r["in_flight"]) for r in ledger.requests(0)]


@pytest.mark.parametrize("step", [1, 2, 3, 7, 10**9])
def test_every_framing_however_it_is_split(step):
    chunked = b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n3\r\n\r\nc\r\n0\r\nA: b\r\n\r\n"
    assert talk(
        ("client", b"POST /a HTTP/1.1\r\n" + chunked + b"HEAD /b HTTP/1.1\r\n\r\n" + post(b"3")),
        ("server", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + chunked),
        ("server", OK[:-2] + b"HTTP/1.0 500 Oops\r\n\r\nuntil closed"),
        ("server", None),
        step=step,
    ) == [
        ("ab\r\nc", 200, "ab\r\nc", False),
        ("", 200, "", False),
        ("3", 500, "until closed", False),
    ]


def test_in_flight_is_what_the_server_never_finished():
    assert talk(("client", post(b"1"))) == [("1", None, None, True)]
    assert talk(("client", post(b"1")), ("server", OK[:-1]), ("server", None)) == [
        ("1", 200, "o", True)
    ]
    ledger = Ledger()
    assert talk(("client", post(b"1")), ("client", None), ledger=ledger)[0][-1]
    assert not talk(("client", post(b"2")), ("server", OK), ledger=ledger)[0][-1]


def test_only_the_latest_are_kept_and_any_still_open():
    ledger = Ledger()
    talk(("client", post(b"stuck")), ledger=ledger)
    turns = [turn for n in range(1000) for turn in (("client", post(b"%d" % n)), ("server", OK))]
    probe = [("client", b"GET /health HTTP/1.1\r\n\r\n"), ("server", OK)]
    bodies = [body for body, *_ in talk(*turns, *probe, ledger=ledger)]
    assert bodies == ["stuck", *map(str, range(1000 - MOST_REQUESTS, 1000))]


def test_large_and_binary_bodies_are_bounded():
    ledger = Ledger()
    for body in [b"x" * LARGEST_BODY] * 9 + [b"x" * (LARGEST_BODY + 1), b"\xff"]:
        kept = talk(("client", post(body)), ("server", OK), step=2**18, ledger=ledger)
    assert sum(len(body) for body, *_ in kept) <= 4 * LARGEST_BODY
    assert all(request["body_omitted"] for request in ledger.requests(0)[-2:])


def test_credentials_are_never_kept():
    ledger = Ledger()
    request = post(b"{}", b"Authorization: Bearer one\r\nCookie: two\r\n", b"/a?api_key=three&n=1")
    talk(("client", request), ledger=ledger)
    [kept] = ledger.requests(0)
    assert kept["path"] == "/a?n=1" and not {"one", "two"} & set(map(str, kept.values()))
    assert ledger.credentials == {"one", "three"}


@pytest.mark.parametrize(
    "data", [b"\x16\x03\x01" * 99_999, b"x\r\n\r\n", post(b"").replace(b": 0", b": -5")], ids=len
)
def test_what_is_not_http_is_let_be(data):
    assert all(status is None for _, status, *_ in talk(("client", data), ("server", OK)))
