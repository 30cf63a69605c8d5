"""From pasted text to a recording."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from envsnap.errors import EnvsnapError
from envsnap.failure.root_cause import root_cause
from envsnap.model.snapshot import Recording
from envsnap.reports.assemble import assemble
from envsnap.reports.outline import Outline, outline_of
from envsnap.reports.output import Output, join_output
from envsnap.reports.paste import Line, lines_of
from envsnap.reports.shapes import is_output
from envsnap.reports.thread import Post, posts_of
from envsnap.text import counted

# No character that a shell treats specially: the link is offered as part of a command.
_ATTACHMENT = re.compile(r"https?://[\w./:-]{1,300}/files/\d{1,20}/[\w.%+-]{0,200}\w", re.ASCII)
_MAX_POSTS = 200


class NoReport(EnvsnapError):
    """The text holds nothing that envsnap can read."""


class Reading(NamedTuple):
    recording: Recording  # Not redacted.
    environ: dict[str, str]  # Every variable that the text sets, recorded or not.
    unrecorded: str  # The text outside the log, where a secret is exposed all the same.


def read_report(
    texts: Sequence[str], *, date: str | None = None, url: str | None = None
) -> Recording:
    """`texts` are the parts of one report, such as an environment and a log. Not redacted."""
    return read_texts(texts, date=date, url=url).recording


def read_texts(
    texts: Sequence[str],
    *,
    date: str | None = None,
    url: str | None = None,
    comments: Sequence[tuple[str, str | None]] = (),
) -> Reading:
    """`comments`, each with its date, follow the first text when the thread came in pieces."""
    threads = [posts_of(lines_of(text)) for text in texts]
    if threads:
        threads[0] += [Post(lines_of(text), True, written) for text, written in comments]
    outlines, left_out = [], []
    for posts in threads:
        outline, post, later = _first_report(posts)
        outlines.append(outline)
        date = date if post is posts[0] else post.date or date
        if later:
            left_out.append(f"{counted(later, 'later comment')}: only the first report is read")
    output = join_output(outlines)
    logged = {id(line) for line in output.lines}
    every_line = [line for posts in threads for post in posts for line in post.lines]
    unrecorded = "\n".join(line.text for line in every_line if id(line) not in logged)
    links = list(dict.fromkeys(_ATTACHMENT.findall(unrecorded)))[:5]
    links = [link for link in links if not link.endswith((".png", ".jpg", ".pdf"))]
    if not (output.failure or any(outline.has_report for outline in outlines)):
        if (unrecognised := _unrecognised_log(threads)) is None:
            raise _refusal(texts, links)
        output = unrecognised
    left_out += [f"an attachment, which was not fetched: {link}" for link in links]
    recording, environ = assemble(outlines, output)
    report = recording.snapshot.report
    assert report is not None
    report = replace(report, date=date, url=url, left_out=(*report.left_out, *left_out))
    snapshot = replace(recording.snapshot, report=report)
    return Reading(replace(recording, snapshot=snapshot), environ, unrecorded)


def _first_report(posts: Sequence[Post]) -> tuple[Outline, Post, int]:
    """The first post that holds a report, with the title above it; and how many follow it."""
    head = outline_of(posts[0].lines)
    title_only = sum(bool(line.text) for line in posts[0].lines) < 3
    if not (head.has_facts or (head.has_report and not title_only)):
        for number, post in enumerate(posts[1:_MAX_POSTS], 1):
            title = [*posts[0].lines, Line("")] if number == 1 else []
            outline = outline_of([*title, *post.lines])
            if outline.has_report:
                return outline, post, _comments(posts[number + 1 :])
    return head, posts[0], _comments(posts[1:])


def _comments(posts: Sequence[Post]) -> int:
    """What follows the issue form's checklist counts too, if it shows any output."""
    return sum(post.signed or any(is_output(line.text) for line in post.lines) for post in posts)


def _unrecognised_log(threads: Sequence[Sequence[Post]]) -> Output | None:
    """Output of no known shape is still a log if it shows a failure."""
    lines = [line for posts in threads for line in posts[0].lines]
    text = "\n".join(line.text for line in lines)
    failure = root_cause(text)
    return Output(text, lines, failure, None) if failure else None


def _refusal(texts: Sequence[str], links: Sequence[str]) -> NoReport:
    what = "no report was found in the text: it has no environment, package list, command or log"
    if not any(text.strip() for text in texts):
        what = "no report was found: the input is empty"
    advice = "Give a bundle, the output of `collect_env`, a log, or the text of an issue."
    if links:
        advice = f"It links to an attachment, which was not fetched. Try: envsnap show {links[0]}"
    return NoReport(what, advice)
