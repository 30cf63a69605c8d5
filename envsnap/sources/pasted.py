"""Reads a report from one source or several, and redacts it."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from envsnap.bundle.limits import MAX_TEXT_BYTES
from envsnap.errors import EnvsnapError
from envsnap.model.snapshot import Recording
from envsnap.redact.redactor import Redactor
from envsnap.reports.read import NoReport, Reading, read_texts
from envsnap.sources.packed import holds_bundle, texts_in
from envsnap.sources.raw import TooLarge, is_link, load_bytes, shown_name


def report_in(data: bytes, source: str) -> Recording:
    """The redacted report in the bytes that `source` gave."""
    name = shown_name(source)
    try:
        return _redacted(read_texts(texts_in(data, name), url=name if is_link(source) else None))
    except NoReport as error:
        raise NoReport(f"{name}: {error.what}", error.advice) from None


def load_report(sources: Sequence[str], date: str | None = None) -> Recording:
    """One redacted report from its parts: files, links and at most one GitHub issue."""
    texts: list[str] = []
    comments: list[tuple[str, str | None]] = []
    url = written = shortfall = None
    for source in sources:
        if is_link(source):
            from envsnap.sources.github import fetch_discussion, issue_at

            if address := issue_at(source):
                if url:
                    raise EnvsnapError("two issues are two reports", "Import each by itself.")
                first, later, shortfall = fetch_discussion(address)
                texts.insert(0, f"{first.title or ''}\n\n{first.body or ''}\n")
                comments = [(f"{one.body or ''}\n", _day(one.created_at)) for one in later]
                url, written = shown_name(source), _day(first.created_at)
                continue
        data = load_bytes(source)
        if holds_bundle(data):
            what = f"{shown_name(source)} is a bundle already"
            raise EnvsnapError(what, "Use it as it is, with `envsnap show` or `envsnap replay`.")
        texts += texts_in(data, shown_name(source))
        if sum(map(len, texts)) > MAX_TEXT_BYTES:
            raise TooLarge("the text, taken together,", MAX_TEXT_BYTES)
    unfetched = [f"some comments, since {shortfall}"] if shortfall else []
    try:
        reading = read_texts(
            texts, date=written, url=url, comments=comments, is_whole=not unfetched
        )
    except NoReport as error:
        what = "; not fetched: ".join((error.what, *unfetched))
        raise NoReport(what, error.advice) from None
    return _redacted(reading, date, unfetched)


def _day(timestamp: str | None) -> str | None:
    found = re.match(r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\dZ)?", timestamp or "")
    return found[0] if found else None


def _redacted(reading: Reading, date: str | None = None, left_out: Sequence[str] = ()) -> Recording:
    redactor = Redactor(environ=reading.environ)
    # First, so that a secret that only the prose gives away is removed from the log too.
    redactor.text(reading.unrecorded)
    recording = redactor.recording(reading.recording)
    report = recording.snapshot.report
    assert report is not None
    report = replace(
        report,
        date=date or report.date,
        exposed_secrets=redactor.secret_kinds,
        left_out=(*report.left_out, *left_out),
    )
    return replace(recording, snapshot=replace(recording.snapshot, report=report))
