"""Errors that a report quotes outside any log: in a sentence, or in a server's answer."""

import re
from collections.abc import Sequence

_ERROR = re.compile(
    r"(?<![\w.])(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{1,80}(?:Error|Exception)(?:: |\(['\"])\S"
)
# A sentence about the past, a program's log line, or a commit's subject.
_NOT_TODAYS = re.compile(r"(?i)previous|earlier|used to|no longer|last week|\.\w+:\d|\(#\d+\)$")


def answered_error(rows: Sequence[str]) -> str | None:
    """The error in a server's JSON answer, as a line of a traceback would give it."""
    text = " ".join(rows[:2000]).replace('\\"', "”")
    for start in list(re.finditer(r"""["']error["'](?:: ?\{|,)""", text))[:8]:
        body = text[start.end() : start.end() + 3000]
        message = re.search(r"""message["']?[:=] ?(["'])(.+?)\1 ?[,}]""", body)
        if message and (kind := re.search(r"""type["']?[:=] ?["']([\w ]+Error)["']""", body)):
            said = message[2].replace("\\n", " ").replace("”", '"')
            return f"{kind[1].replace(' ', '')}: {said}"
    return None


def quoted_error(prose: Sequence[str]) -> str | None:
    """An error that a sentence quotes as today's. The body's is more whole than the title's."""
    for line in (*prose[1:400], *prose[:1]):
        if (found := _ERROR.search(line, 0, 2000)) and not _NOT_TODAYS.search(line, 0, 2000):
            quote = line[: found.start()][-1:]
            ending = quote if quote in ("`", '"') else r"\. (?=[A-Z])| (?:when|while|after) "
            return re.split(ending, line[found.start() :])[0]
    return None
