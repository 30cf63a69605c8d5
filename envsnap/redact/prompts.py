"""Prompts, answers, token ids and request bodies, as the engines log them."""

import re
from collections.abc import Iterator

from envsnap.redact import values
from envsnap.redact.page import Page, Span
from envsnap.redact.placeholders import PROMPT

_IS = r"""\\?["']?(?:: ?|=)"""
# A field's name, and what must precede it on its line for it to hold a user's text.
_TEXTS = (
    ("prompt", ""),
    ("prompts", ""),
    ("generated text", ""),
    ("generated_text", ""),
    ("output", "generated response|prompt"),
    ("text", r"(?:completionoutput|reqinput|receive:|finish:|choices|\btype\W)"),
    ("content", r"role|message|delta|streaming_complete"),
    ("reasoning", r"role|message|delta"),
    ("arguments", r"function|tool_call"),
    ("input", r"\bloc\W|embedding|\bmodel\W"),
    ("query", r"request|\bmodel\W"),
)
_TOKEN_IDS = rf"_ids{_IS}(?:array\('\w', |tensor\()?[\[(]+(-?\d[\d,\s.()\[\]-]*(?<=[\d.]))"
_NAMES_TOKENS = re.compile(r"(?:token|input|output|prompt)\Z")
_NAMES_SETTING = re.compile(r"(?:stop|eos|bos|pad|bad_words|allowed|special|start|end)_token\Z")
_BODIES = ("json body: ", "request body: ", "response_body=")
_LINE_REACH = 400


def find_prompts(page: Page) -> Iterator[Span]:
    for name, context in _TEXTS:
        reached = 0
        for found in page.find(name + _IS, name):
            before = page.before(found.start(), _LINE_REACH).lower()
            continues = found.start() - len(before) <= reached and reached
            if found.start() >= reached and (continues or re.search(context, before)):
                for value in _strings(page.text, found.end()):
                    reached = value.end
                    yield from _left_out(page, value.start, value.end)
    for found in page.find(_TOKEN_IDS, "_ids"):
        name = page.lower[max(0, found.start() - 24) : found.start()]
        if _NAMES_TOKENS.search(name) and not _NAMES_SETTING.search(name):
            yield from _left_out(page, *found.span(1))
    for start in _BODIES:
        for found in page.find(start + r"([^\n\x1f]+)", start):
            yield from _left_out(page, *found.span(1))


def _strings(text: str, start: int) -> Iterator[values.Value]:
    if value := values.quoted(text, start, longest=len(text)):
        yield value
    elif text.startswith("[", start):
        yield from (value for value in values.at(text, start) if value.quoted)


def _left_out(page: Page, start: int, end: int) -> Iterator[Span]:
    """An answer of nothing but "!" tells of nobody, and is the sign of an overflow."""
    text = page.text[start:end]
    if text.strip().strip("!") not in ("", PROMPT):
        yield Span(start, end, "prompt", "PROMPT", text, PROMPT)
