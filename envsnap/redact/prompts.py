"""Prompts, answers, token ids and request bodies, as logs and error messages quote them."""

import heapq
import re
from collections.abc import Iterator

from envsnap.redact import values
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PROMPT
from envsnap.redact.search import SearchText, Span

_IS = r"""\\?["']?(?:: ?|=| +=(?<=[ ]{2}=) | = (?=[\['"]))"""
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
_NAMES_TOKENS = lazy(r"(?:token|input|output|prompt)\Z")
_NAMES_SETTING = lazy(r"(?:stop|eos|bos|pad|bad_words|allowed|special|start|end)_token\Z")
_BODIES = ("json body: ", "request body: ", "response_body=")
_LINE_REACH = 400
_COMPLAINTS = (
    *("error", "exception", "fail", "invalid", "malformed", "could not", "couldn't", "cannot"),
    *("unable", "unexpected", "warning", "message="),
)
_COLON = lazy(r": +(?=\S)| (?=['\"`])")
# In a complaint, all that follows one of these and a colon is the model's or a user's.
_QUOTES_REST = lazy(
    r"(?:(?:model|llm|json|raw|generated|assistant|tool|function)[ _](?:output|response|text|calls?"
    r"|arguments|content)|(?:from|in) (?:the )?(?:response|output|completion)"
    r"|pars\w+ (?:the )?(?:response|output)|json part|completion"
    r"|user (?:input|message|query)|message header|(?:delta|current)_text)(?: was| is)?\Z"
)
# And after these, a string or a structure.
_QUOTES_VALUE = lazy(
    r"(?:prompt|response|output|text|content|messages|query|question|input|arguments|json|body"
    r"|payload|conversation|request|(?:extract|pars)[\w ]{1,24} from)(?: was| is)?\Z"
)
_NO_NUMBER = lazy(r"(?:to float|base 10): ['\"](?:[a-z]+,? ){3}")  # An answer, read as a score.
_OF_A_CHAT = lazy(r"""<tool_call>|<think>|["'](?:arguments|parameters|role|prompt)\\?["']:""")
_OF_A_SERVER = lazy(r"""["'](?:error|detail|code|loc)\\?["']:|\A\W*(?:traceback|\w+error\b)""")
_IS_REASON = lazy(
    r"error|exception|failed|not found|not supported|unsupported|fatal|unavailable|timed out"
    r"|\A\w+ object\Z"  # Jinja's name for a type.
)
_REJECTED_STRUCTURE = (
    r"""loc\\?["']: [^\n]{0,400}?input\\?["']: ([\[{][^\n\x1f]*?)"""
    r"""(?=\}, \{\W+type\W+\w+\W+loc|, \W+(?:ctx|url)\W+(?:\{|https://errors)|(?:\}\])?(?:[\n\x1f]|$))"""
)
_PARSED_LINE = r'file "<unknown>", line \d+\r?\n(?:[^\n]{0,120}?\.py:\d+\])? {4,}([^\r\n]+)'
_GOES_ON = lazy(r"""\n(?:[^\n]{0,120}?\.py:\d+\] )?[ \t]*((?:["'{\[\]}]|</)[^\n\x1f]*)""")


def find_prompts(source: SearchText) -> Iterator[Span]:
    """What the server's users said and were told."""
    yield from _in_complaints(source)
    yield from _rejected_inputs(source)
    # A parser of Python-like tool calls fails with a traceback that quotes the model's line.
    for found in source.find(_PARSED_LINE, '"<unknown>",'):
        yield from _left_out(source, *found.span(1))
    for name, context in _TEXTS:
        reached = 0
        for found in source.find(name + _IS, name):
            before = source.before(found.start(), _LINE_REACH).lower()
            if found[0].endswith("= ") and not re.fullmatch(r"(?:e +|\? +)?\w*", before):
                continue  # A line of source, and no dump of local variables.
            continues = found.start() - len(before) <= reached and reached
            if found.start() >= reached and (continues or re.search(context, before)):
                for value in _strings(source.text, found.end()):
                    reached = value.end
                    yield from _left_out(source, value.start, value.end)
    for found in source.find(_TOKEN_IDS, "_ids"):
        name = source.lower[max(0, found.start() - 24) : found.start()]
        if _NAMES_TOKENS.search(name) and not _NAMES_SETTING.search(name):
            yield from _left_out(source, *found.span(1))
    for start in _BODIES:
        for found in source.find(start + r"([^\n\x1f]+)", start):
            yield from _left_out(source, *found.span(1))


def _in_complaints(source: SearchText) -> Iterator[Span]:
    """An error message that quotes what it could not handle."""
    reached = 0
    complaints = (source.find(word, word) for word in _COMPLAINTS)
    for complaint in heapq.merge(*complaints, key=re.Match.start):
        if complaint.start() < reached:
            continue
        reached = _line_end(source.lower, complaint.start())
        limit = min(reached, complaint.end() + _LINE_REACH)
        for colon in _COLON.finditer(source.lower, complaint.end(), limit):
            label, start = source.lower[max(colon.start() - 40, 0) : colon.start()], colon.end()
            opening = source.lower[start : min(start + 300, reached)]
            is_structure = opening.startswith(("{", "[{", "<", "```"))
            if _OF_A_SERVER.search(opening) or "command" in label or "std" in label:
                continue
            if (
                colon[0] != " " and _QUOTES_REST.search(label) and _is_quotation(source, start)
            ) or (
                is_structure and _is_models(source, start, opening) and not _is_keyed(source, start)
            ):
                yield from _left_out(source, start, reached)
                while is_structure and (more := _GOES_ON.match(source.text, reached)):
                    yield from _left_out(source, *more.span(1))
                    reached = more.end()
                break
            is_quoted = _QUOTES_VALUE.search(label) or _NO_NUMBER.search(f"{label}: {opening[:40]}")
            value = values.quoted(source.text, start) if is_quoted else None
            if value and _is_speech(value.text) and not _IS_REASON.search(value.text.lower()):
                yield from _left_out(source, value.start, value.end)


def _is_models(source: SearchText, start: int, opening: str) -> bool:
    """Whether a structure is a chat's, or is JSON that could not be read and is no setting."""
    before = source.lower[max(start - 60, 0) : start]
    is_unread = re.search(r"(?:pars|decod|invalid)\w* (?:as )?json\W*\Z", before)
    return bool(_OF_A_CHAT.search(opening) or (is_unread and not re.search("config|--", before)))


def _is_quotation(source: SearchText, start: int) -> bool:
    """After the colon may also come the reason why it failed."""
    return not re.match(
        r"Expecting |Unterminated |Extra data|Invalid |list index|'\w+'(?: object|$)|\d+$|None",
        source.after(start),
    )


def _is_keyed(source: SearchText, start: int) -> bool:
    """Whether it is one value of a larger structure, whose texts are found one by one."""
    return source.before(start, 3).rstrip(": ").endswith(("'", '"'))


def _rejected_inputs(source: SearchText) -> Iterator[Span]:
    """pydantic quotes the value that it refused. That of an engine's setting is evidence."""
    for found in source.find(_REJECTED_STRUCTURE, "loc"):
        yield from _left_out(source, *found.span(1))
    for found in source.find(
        r"input_value=([^\n\x1f]*?)(?:, input_type=|$|(?=[\n\x1f]))", "input_value="
    ):
        above = source.lower[max(found.start() - 1500, 0) : found.start()]
        model = above.rpartition("validation error")[2].partition("\n")[0]
        start, end = found.span(1)
        if re.search(r"(?:config|args|settings|params)\s*\Z", model):
            continue
        if value := values.quoted(source.text, start):
            if _is_speech(value.text) or value.text.istitle():
                yield from _left_out(source, value.start, value.end)
        elif re.match(r"[\[{(].*['\"]", found[1]):
            yield from _left_out(source, start, end)


def _is_speech(text: str) -> bool:
    return bool(re.search(r"[^\x21-\x7e]|\{", text))


def _line_end(text: str, start: int) -> int:
    found = re.compile(r"[^\r\n\x1f]*").match(text, start)
    return found.end() if found else start


def _strings(text: str, start: int) -> Iterator[values.Value]:
    if value := values.quoted(text, start, longest=len(text)):
        if not value.text.startswith((", ", ")")):  # As after `print("Generated text:"`.
            yield value
    elif text.startswith("[", start):
        yield from (value for value in values.at(text, start) if value.quoted)


def _left_out(source: SearchText, start: int, end: int) -> Iterator[Span]:
    """An answer of nothing but "!" tells of nobody, and is the sign of an overflow."""
    text = source.text[start:end]
    if text.strip().strip("!") not in ("", PROMPT):
        yield Span(start, end, "prompt", "PROMPT", text, PROMPT)
