import subprocess

import pytest

from envsnap.errors import EnvsnapError
from envsnap.model.run import Request
from envsnap.traffic.curl import curl_line
from envsnap.traffic.handwritten import read_requests

BODY = '{"prompt": "hi"}'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "body.json").write_text(BODY)
        (tmp_path / "request").write_text(text, encoding)
        return [(r.method, r.path, r.body) for r in read_requests(tmp_path / "request")]

    return read


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        f"[{BODY}]",
        f'{{"custom_id": "1", "method": "post", "url": "/v1/completions", "body": {BODY}}}',
        f"$ curl -sXPOST http://h:1/v1/completions \\\r\n -H 'Api-Key: k' -d '{BODY}' | jq",
        "curl -m 5 localhost:8000/v1/completions?api_key=k --data-binary @body.json",
        'curl --json "{\\"prompt\\": \\"hi\\"}" --url=http://u:p@h/v1/completions',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_forms(read, text, encoding):
    assert read(text, encoding) == [("POST", "/v1/completions", BODY)]


def test_several_in_one_file(read):
    paths = [
        path for _, path, _ in read('{"messages": []}\n{"input": "a"}\n{"path": "/v1/models"}')
    ]
    assert paths == ["/v1/chat/completions", "/v1/embeddings", "/v1/models"]


@pytest.mark.parametrize(
    "text",
    ["", "hello", "{", "[1]", '{"a": 1}', '{"path": 1}', "curl -d x", "[" * 99_999],
    ids=lambda t: t[:12],
)
def test_anything_else_is_refused(read, text):
    with pytest.raises(EnvsnapError, match="request"):
        read(text)


@pytest.mark.parametrize("body", ["@/etc/passwd", "it's $(id) `id`", "é\n\x1b[2J\\ '\u202e"])
def test_m6_a_curl_line_is_one_line_of_plain_words(read, body):
    line = curl_line(Request("PUT", "/a?b=$(id)", body), 8000)
    assert line.isprintable()
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode().split("\0")
    assert words[1] == "http://127.0.0.1:8000/a?b=$(id)" and words[-3:-1] == ["--data-raw", body]
    assert read(line) == [("PUT", "/a?b=$(id)", body)]
