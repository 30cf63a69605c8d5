"""Errors that a report only quotes: in a sentence, a server's answer, or the middle of a line."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from envsnap.failure.builds import DIAGNOSTIC
from envsnap.failure.last_words import last_words
from envsnap.failure.lines import peel
from envsnap.model.failure import Failure
from envsnap.reports.outline import Outline, OutputBlock

_ERROR = re.compile(
    r"""(?<![\w.])(?:[a-z_]\w{0,40}\.){0,8}
    ([A-Z]\w{1,80}(?:Error|Exception) | (?<![a-zA-Z]\ )Exception)
    (?: (?:\([^()]{0,80}\))?:(?:\ (?=[^\s*])|(?=\w+\ ))
      | \ ?\((['"])(?=\S) | \ (['"])(?=\w+\ \w) )""",
    re.ASCII | re.VERBOSE,
)
# A sentence about the past, a program's log line, or a commit's subject.
_NOT_TODAYS = re.compile(
    r"(?i)previous(?! error)|earlier|used to|no longer|last week|should raise|\.\w+:\d|\(#\d+\)$"
)
_IN_CODE = re.compile(r"\b(?:raise|except|print|logger|logging|return|class)\b[ (.]|\bf['\"]")
_BARE_ERROR = re.compile(r"[Ee]rror: \S+ \S+ \S")
# What a library says as it fails, whichever class Python then gives it.
_LIBRARYS_ERROR = re.compile(
    r"\b(?:CUDA|HIP|NCCL) [Ee]rror: ?[a-zA-Z][^`\"*]+|Value error, \w.+|ptxas fatal +: [^`\"]+"
)
_POINTS_AT_AN_ERROR = re.compile(
    r"(?i)(?:\berror|报错|错误)[^.。]{0,40}[:：]\W{0,3}$|^\W{0,8}error(?: \w{1,12})?\W{0,4}$"
)
_COMPLAINT = re.compile(
    r"(?i)\b(?:error|exception|fatal|failed|cannot|could not|not supported|timed out)\b"
)
_NO_COMPLAINT = re.compile(
    r"^(?:#|//|Note:|python|vllm |curl |File |Exception raised|frame #)|Traceback \("
)
# Said as what happens, and not as what should or could.
_ONLY_A_CLASS = re.compile(
    r"(?!.*\b(?i:[csw]h?ould|may|might|if|not|instead)\b).*?"
    r"\b(?:raises|throws|triggers|(?:fail|crash)\w* with) (?:an? )?`?(?:\w+\.)*([A-Z]\w+Error)\b"
)
_LOGGING_CALL = re.compile(r"^.{0,400}?\w\.(?:rs|py):\d+[:\]] ")
_ANSWERED_500 = re.compile(r'"(POST /\S{1,200}) HTTP/[\d.]{1,3}" (500)')
_MOST_LINES = 2000
_COMMON_CLASSES = ("Error", "Exception", "RuntimeError", "ValueError", "AssertionError")


def answered_error(rows: Sequence[str]) -> str | None:
    """The error in a server's JSON answer, as a line of a traceback would give it."""
    return next((f"{kind}Error: {message}" for kind, message in _answers(rows) if kind), None)


def _answers(rows: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The kind, if it is given, and the message of each answer that is an error."""
    text = " ".join(rows[:_MOST_LINES]).replace('\\"', "”")
    for start in list(re.finditer(r"""["']error["'](?:: ?\{|,)""", text))[:8]:
        body = text[start.end() : start.end() + 3000]
        kind = re.search(r"""type["']?[:=] ?["']([\w ]+(?=Error["'])|Bad ?Request)""", body)
        if message := re.search(r"""message["']?[:=] ?(["'])(.+?)\1 ?[,}]""", body):
            said = message[2].replace("\\n", " ").replace("”", '"')
            yield kind[1].replace(" ", "") if kind else "", said


def quoted_error(prose: Sequence[str]) -> str | None:
    """An error that a sentence quotes as today's. The body's is more whole than the title's."""
    for line in (*prose[1:400], *prose[:1]):
        today = line[:2000]
        if _NOT_TODAYS.search(today):
            today = today.partition(". Now")[2]
        if not _NOT_TODAYS.search(today) and (error := _error_in(today, True)):
            return error
    return None


def buried_error(outline: Outline, output: Sequence[OutputBlock]) -> str | None:
    """An exception that the reporter's excerpt has in the middle of a line, or in a comment."""
    for text in _excerpts(outline, output) if outline.is_written else ():
        found = _ERROR.search(text)
        is_quoted_data = found and re.search(r"""["'{]""", text[: found.start()][-3:])
        if found and not is_quoted_data and not _IN_CODE.search(text, 0, found.start()):
            return _error_in(text, False)
    return None


def bare_error(
    outline: Outline, output: Sequence[OutputBlock], logged: Collection[str]
) -> Failure | None:
    """An error that has no class."""
    # In a log, only a last line counts: a server goes on after most.
    ends = [peel(block.text[-2000:].rpartition("\n")[2]).text for block in output]
    others = [line.text.strip() for line in outline.lines if line.text not in logged]
    if said := next(filter(_BARE_ERROR.match, [*ends, *others]), None):
        return Failure("exit", message=said[:2000], probable=True)
    if not outline.is_written:
        return None
    excerpts = list(_excerpts(outline, output))
    todays = [line for line in outline.prose[:400] if not _NOT_TODAYS.search(line, 0, 2000)]
    for text in (*excerpts, *todays[1:], *todays[:1]):
        if found := _LIBRARYS_ERROR.search(text, 0, 2000):
            return Failure("exception", message=_less_prose(found[0]), probable=True)
    if said := next(filter(_is_a_tools, (*excerpts, *todays)), None):
        return Failure("exit", message=said, probable=True)
    quotes = (quote for line in todays for quote in line[:2000].split("`")[1::2])
    if words := next(filter(None, map(last_words, quotes)), None):
        return Failure(words.kind, message=words.message, signal=words.signal, probable=True)
    if said := next(_pointed_at(outline), None):
        return Failure("exception", message=said, probable=True)
    if said := next((message for _, message in _answers(outline.rows)), None):
        return Failure("exception", message=said, probable=True)
    for block in output:
        if found := _ANSWERED_500.search(block.text):
            return Failure("exception", f"HTTP {found[2]}", f"{found[1]} answered {found[2]}")
    raised = next(filter(None, (_ONLY_A_CLASS.match(line, 0, 2000) for line in todays)), None)
    return raised and Failure("exception", raised[1], probable=True)


def _is_a_tools(line: str) -> bool:
    """Whether a compiler or an installer gives the line as its reason to stop."""
    is_placed = DIAGNOSTIC.search(line) and re.match(r"\S+[:(]\d|ptxas|nvcc", line)
    return bool(is_placed) or line.startswith("The conflict is caused by")


def is_named(failure: Failure, title: str) -> bool:
    """Whether a title gives the failure's class, or four words of its message in a row."""
    if failure.exception not in (None, *_COMMON_CLASSES) and f"{failure.exception}" in title:
        return True
    return _shares_words(failure.message[:300], title)


def _shares_words(text: str, title: str) -> bool:
    words, said = (re.findall(r"[a-z_]+", one.lower()) for one in (text, title))
    in_title = f" {' '.join(said)} "
    return any(f" {' '.join(words[at : at + 4])} " in in_title for at in range(len(words) - 3))


def _error_in(line: str, is_prose: bool) -> str | None:
    """The first error of a line, as a traceback would give it."""
    found = _ERROR.search(line)
    if found is None:
        return None
    message = line[found.end() :]
    opener = (found[2] or found[3] or line[: found.start()])[-1:]
    if opener in ("`", '"', "“", "'"):
        message = re.split({"“": "”", "'": r"'(?![\w'])"}.get(opener, opener), message)[0]
    elif is_prose:
        message = _less_prose(message)
    message = message.partition('","')[0]  # The rest of a JSON answer.
    return f"{found[1]}: {message}" if message.strip() else None


def _less_prose(text: str) -> str:
    return re.split(
        r"\. (?=[A-Z])| (?:when|while|after) (?!calling)|[，。]|[,?] (?=but|so|and)", text
    )[0]


def _excerpts(outline: Outline, output: Sequence[OutputBlock]) -> Iterator[str]:
    """The lines of code blocks and logs, less those that a program printed and went on."""
    places = {at for at, line in enumerate(outline.lines) if line.fenced}
    places -= {at for block in outline.output for at in block.places}
    places |= {at for block in output for at in block.places}
    lines = [outline.lines[at].text for at in sorted(places)]
    for before, text in zip(["", *lines], lines[:_MOST_LINES], strict=False):
        if not _is_routine(text) and "Exception ignored" not in before:
            yield peel(text[:2000]).text.strip()


def _is_routine(text: str) -> bool:
    return bool(re.search(r"\b(?:INFO|DEBUG|WARN)|[Ww]arning:|\[?W\d{3,4} ", text[:300]))


def _pointed_at(outline: Outline) -> Iterator[str]:
    """The complaints in a block that is introduced as the error, or that the title quotes."""
    lines = [line for line in outline.lines[:_MOST_LINES] if line.text]
    title, block, sizes = outline.title, -1, Counter(line.block for line in lines)
    for above, line in pairwise(lines):
        if line.fenced and not above.fenced and _POINTS_AT_AN_ERROR.search(above.text[-200:]):
            block = line.block
        text = peel(line.text[:2000]).text.strip()
        if _is_routine(line.text) or _IN_CODE.search(text) or _NO_COMPLAINT.search(text):
            continue
        is_whole_block = line.block == block and sizes[block] == 1 and text.count(" ") > 2
        is_meant = line.block == block or (line.fenced and _shares_words(text, title))
        if is_whole_block or (is_meant and " " in text and _COMPLAINT.search(text)):
            yield _LOGGING_CALL.sub("", text)
