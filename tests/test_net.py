import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from envsnap import net


def test_a_burst_of_requests_asks_for_the_hosts_address_once(index, monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def counting(host, *arguments, **options):
        asked.append(host)
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", counting)
    monkeypatch.setattr(net.time, "monotonic", lambda: 0.0)
    index.answers["page"] = b"content"
    with ThreadPoolExecutor(8) as pool:
        urls = [index.url.replace("127.0.0.1", "localhost") + "/page"] * 20
        assert set(pool.map(net.fetch, urls)) == {b"content"}
    assert asked.count("localhost") == 1


def test_what_is_too_large_absent_or_not_http_is_refused(index):
    index.answers["page"] = b"content"
    with pytest.raises(net.FetchError, match="larger than 3 B"):
        net.fetch(f"{index.url}/page", limit=3)
    with pytest.raises(net.FetchError, match="answered 404"):
        net.fetch(f"{index.url}/absent")
    with pytest.raises(net.FetchError, match="not an http"):
        net.fetch("file:///etc/passwd")
