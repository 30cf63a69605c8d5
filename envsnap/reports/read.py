"""From pasted text to a recording: finds the report among a thread's posts, and reads it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from envsnap.errors import EnvsnapError
from envsnap.model.snapshot import Recording
from envsnap.reports.assemble import assemble
from envsnap.reports.log import read_log
from envsnap.reports.outline import Outline, outline_of
from envsnap.reports.paste import END_OF_PART, Lines, PastedLine, lines_of
from envsnap.reports.shapes import is_output
from envsnap.text import counted

# No character that a shell treats specially: the link is offered as part of a command.
_ATTACHMENT = re.compile(r"https?://[\w./:-]{1,300}/files/\d{1,20}/[\w.%+-]{0,200}\w", re.ASCII)
_MAX_POSTS = 200
_NAME = r"@?[A-Za-z\d][\w-]{0,38}(?:\[bot\])?"
_DAY = r"[A-Z][a-z]{2,8}\.?\s\d{1,2}(?:,\s\d{4})?|\d{1,2}\s[A-Z][a-z]{2,8}\s\d{4}|\d{4}-\d\d-\d\d"
_WHEN = rf"(?:on\s)?(?:{_DAY})|(?:\d{{1,2}}|an?)\s[a-z]{{3,7}}\sago|last\s[a-z]{{4,5}}|yesterday"
_SIGNED = re.compile(
    rf"""[#*_\s-]{{0,8}}(?:
        {_NAME}\**(?:\ \([A-Za-z ]{{1,20}}\))?\ (?:commented|replied|wrote)\b.{{0,60}}
      | (?:{_NAME}\ )?opened\ (?:this\ issue\ )?(?:{_WHEN}).{{0,60}}
      | (?!about){_NAME}\ (?:on\ (?:{_DAY})|\d{{1,2}}\ [a-z]{{3,7}}\ ago|last\ (?:week|month|year))
      | (?:Comment|Reply)\ (?:\#?\d{{1,4}}\ )?(?:by|from)\ {_NAME}.{{0,60}}
      | (?:Comments?|Reply)(?:\ \(?\#?\d{{1,4}}\)?)?[:*\s-]{{0,8}}
      | On\ .{{6,80}}\ wrote:
      | author:\t{_NAME}
    )$""",
    re.VERBOSE,
)
_BRACKETED = re.compile(rf"\[({_NAME})\]:?$")
_ROLE = re.compile(r"(?i)@|(?:reporter|author|maintainer|user|commenter|contributor|member)[\w-]*$")
_NOT_A_NAME = re.compile(
    r"(?i)(?:rank\d*|conda|pip3?|bug|unit|service|install\w*|usage|project|default|logs?|errors?|output"
    r"|std(?:out|err)|env(?:ironment)?|command|code|traceback|info|warning|snip|truncated|\d+)$"
)
_ISSUE = re.compile(r"(?im)\A\s*\[(?:bug|installation)\]|^#{1,4} \W{0,4}describe the bug$")
_FORM_END = re.compile(r"\W{0,8}Before submitting a new issue")
_FORM_START = re.compile(r"\W{0,8}Your current environment\W{0,4}$")


class NoReport(EnvsnapError):
    """The text holds nothing that envsnap can read."""


class ThreadPost(NamedTuple):
    """One post of a thread."""

    lines: Lines
    signed: bool = False  # It began with an author's line.
    date: str | None = None


class Reading(NamedTuple):
    """A recording that is not yet redacted, with what else the redactor needs to see."""

    recording: Recording
    environ: dict[str, str]  # Every variable that the text sets, recorded or not.
    unrecorded: str  # The text outside the log, where a secret is exposed all the same.


def read_texts(
    texts: Sequence[str],
    *,
    date: str | None = None,
    url: str | None = None,
    comments: Sequence[tuple[str, str | None]] = (),
    is_whole: bool = True,
) -> Reading:
    """Read the parts of one report. `comments`, each with its date, follow the first part."""
    threads = [_posts(lines_of(text)) for text in texts or [""]]
    threads[0] += [ThreadPost(lines_of(text), True, written) for text, written in comments]
    lines: list[PastedLine] = []
    left_out = []
    for posts in threads:
        first, outline, number = _first_report(posts)
        lines += [*first, END_OF_PART]
        date = posts[number].date or date
        # What follows the issue form's checklist counts too, if it shows any output.
        if later := sum(
            post.signed or any(is_output(line.text) for line in post.lines)
            for post in posts[number + 1 :]
        ):
            left_out.append(f"{counted(later, 'later comment')}: only the first report is read")
    outline = outline_of(lines) if threads[1:] else outline
    if sum(block.is_printed for block in outline.environments) > 1:
        left_out.insert(0, "a second environment: only one is read")
    log = read_log(outline)
    every_line = (line.text for posts in threads for post in posts for line in post.lines)
    unrecorded = "\n".join(text for text in every_line if text not in log.pasted)
    links = list(dict.fromkeys(_ATTACHMENT.findall(unrecorded)))[:5]
    links = [link for link in links if not link.endswith((".png", ".jpg", ".pdf"))]
    left_out += [f"an attachment, which was not fetched: {link}" for link in links]
    recording, environ = assemble(outline, log)
    snapshot = recording.snapshot
    is_about_one = re.search("(?i)vllm|sglang", unrecorded)
    facts = snapshot.engine.version or snapshot.engine.model or snapshot.machine.gpu.devices
    # An issue that holds nothing is answered with what to ask for, unless that is elsewhere.
    is_issue = is_whole and not links and _ISSUE.search(unrecorded)
    if not (outline.has_report or log.failure or (facts and is_about_one) or is_issue):
        raise _refusal(texts, links)
    assert snapshot.report is not None
    report = replace(snapshot.report, date=date, url=url, left_out=tuple(left_out))
    recording = replace(recording, snapshot=replace(snapshot, report=report))
    return Reading(recording, environ, unrecorded)


def _first_report(posts: Sequence[ThreadPost]) -> tuple[Lines, Outline, int]:
    """The lines of the first post that holds a report, their outline, and the post's number."""
    head = outline_of(posts[0].lines)
    title_only = sum(bool(line.text) for line in posts[0].lines) < 3
    if not (head.has_facts or (head.has_report and not title_only)):
        for number, post in enumerate(posts[1:_MAX_POSTS], 1):
            lines = [*posts[0].lines, PastedLine(""), *post.lines] if number == 1 else post.lines
            if (outline := outline_of(lines)).has_report:
                return lines, outline, number
    return posts[0].lines, head, 0


def _refusal(texts: Sequence[str], links: Sequence[str]) -> NoReport:
    what = "no report was found in the text: it has no environment, package list, command or log"
    if not any(text.strip() for text in texts):
        what = "no report was found: the input is empty"
    advice = "Give a bundle, the output of `collect_env`, a log, or the text of an issue."
    if links:
        advice = f"It links to an attachment, which was not fetched. Try: envsnap show {links[0]}"
    return NoReport(what, advice)


def _posts(lines: Lines) -> list[ThreadPost]:
    """Split at authors' lines. The first post is a title, or the whole of a lone report."""
    posts = []
    start, signed, date = 0, False, None
    bracketed = in_form = False
    for at, line in enumerate(lines):
        text = line.text.strip()
        if not 2 < len(text) < 160:
            continue
        is_bracketed = _is_bracketed_name(lines, at, bracketed)
        is_author = is_bracketed or bool(_SIGNED.match(text))
        is_form = bool(_FORM_START.match(text))
        if is_author or _FORM_END.match(text) or (is_form and in_form):
            posts.append(ThreadPost(lines[start:at], signed, date))
            start, signed, date = at + is_author, is_author, _date(text)
            bracketed, in_form = bracketed or is_bracketed, False
        in_form = in_form or is_form
    return [*posts, ThreadPost(lines[start:], signed, date)]


def _is_bracketed_name(lines: Lines, at: int, seen_one: bool) -> bool:
    """`[name]`, which is also how configuration files and some logs mark their sections."""
    found = _BRACKETED.match(lines[at].text.strip())
    if not found or _NOT_A_NAME.match(found[1]):
        return False
    if _ROLE.match(found[1]):
        return True
    following = next((line.text for line in lines[at + 1 : at + 4] if line.text), "")
    if re.match(r"\s*[\w.-]{1,60} ?= ?\S", following):
        return False
    stands_alone = not any(lines[i].text for i in (at - 1, at + 1) if 0 <= i < len(lines))
    return seen_one or (stands_alone and not lines[at].fenced)


def _date(text: str) -> str | None:
    for day in re.findall(_DAY, text)[:1]:
        for form in ("%b %d, %Y", "%B %d, %Y", "%d %b %Y", "%d %B %Y", "%Y-%m-%d"):
            with suppress(ValueError):
                return datetime.strptime(day, form).date().isoformat()
    return None
