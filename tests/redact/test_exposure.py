"""Which removed secrets count as exposed."""

import pytest

from envsnap.model.run import Command
from envsnap.model.snapshot import Recording, Snapshot
from envsnap.redact.redactor import Redactor

RANDOM = "q7Lw2ZxR9vTn4KbY8mHc3JdF"


@pytest.mark.parametrize(
    ("template", "value", "exposed"),
    [
        ("vllm serve m --api-key {}", "token-abc123", False),
        ("vllm serve m --api-key {}", "sk-12345", True),
        ("server_args=ServerArgs(port=1, api_key='{}')", "sk-12345", True),
        ("non-default args: {{'api_key': ['{}']}}", "abcd", True),
        ('OpenAI(api_key="{}")', "sk-12345", False),
        ('OpenAI(api_key="{}")', "wren7", True),
        ('curl -H "Authorization: Bearer {}"', "sk-proj-abcdef", False),
        ("docker run -e HF_TOKEN={}", "111111", False),
        ("docker run -e HF_TOKEN={}", "hf_Qwrt...", False),
        ("docker run -e HF_TOKEN={}", f"hf_{RANDOM}...", True),
        ("export SEARCH_API_KEY={}", "sk-ab****yz", False),
        ("vllm serve m --api-key {}", "mykeygoeshere", False),
        ('SECRET = "{}"', "amber-otter-17", False),
        ('SECRET = "{}"', RANDOM, True),
        ('CLIENT_SECRET = "{}"', "amber-otter-17", True),
        ("mysql -p{}", "123456", True),
        ("The transfer failed for key {}", RANDOM, False),
        ("GET http://localhost/metadata?key={}", "store%2Fram%2F" + RANDOM, False),
        ("GET http://localhost/load?key={}", "5b1c9e703a2f4d869c417e0fa2d6b813", False),
        ("GET https://maps.example/a?key={}", RANDOM, True),
        ("OPENAI_API_KEY={}", "sk-local-admin", False),
        ("Postman-Token: {}", "5b1c9e70-3a2f-4d86-9c41-7e0fa2d6b813", False),
        ("https://cdn.hf.co/a?X-Amz-Expires=3600&X-Amz-Signature={}", RANDOM, False),
        ("https://cdn.hf.co/a?token={}", RANDOM, True),
    ],
)
def test_an_example_is_removed_but_is_not_exposed(template, value, exposed):
    redactor = Redactor()
    assert value not in redactor.text(template.format(value))
    assert bool(redactor.secret_kinds) == exposed


@pytest.mark.parametrize("value", ["$POD_IP", "${head}", "MY_MASTER_ADDR", "x.x.x.x"])
def test_what_stands_in_for_a_host_stays(value):
    command = Command(("vllm", "serve", "m"), env={"VLLM_HOST_IP": value})
    recording = Redactor().recording(Recording(Snapshot("capture", command=command)))
    assert recording.snapshot.command == command


def test_a_workers_rank_after_its_port_makes_no_password_of_the_port():
    redactor = Redactor()
    assert redactor.text("http://localhost:7699@1/generate") == "http://localhost:7699@1/generate"
    assert not redactor.secret_kinds
    assert "7699" not in redactor.text("http://me:7699@10.1.2.3/generate")
