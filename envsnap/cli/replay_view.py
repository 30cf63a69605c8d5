"""Plans and verdicts, for a terminal and as JSON."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from envsnap.model.failure import Failure
from envsnap.model.run import Request
from envsnap.model.snapshot import Snapshot
from envsnap.redact.placeholders import bind
from envsnap.render.document import failure_document
from envsnap.render.section import Line, Section, Tone
from envsnap.replay.outcome import Outcome, differing
from envsnap.replay.plan.plan import Plan
from envsnap.replay.row import Row
from envsnap.replay.verdict import describe
from envsnap.text import one_line

_FIELD, _CELL = 30, 31  # A plan is 100 columns wide.
_BELOW = "    "
_LONGEST_LINE = 4000
_VARIABLE = "command.env."
_ANSWER, _ANSWER_LINES = 35, 4
_MOST_ANSWERS = 10
_GENERATED = re.compile(r'"(?:text|content)": ?"((?:[^"\\]|\\.)*)')


def _cells(mark: str, field: str, recorded: str, replayed: str) -> str:
    return f"{mark} {field:<{_FIELD}} {recorded:<{_CELL}} {replayed}".rstrip()


def _row_lines(row: Row) -> Iterator[Line]:
    mark = "!" if row.needs or row.attention else "?" if row.gap else " "
    tone: Tone = "alert" if row.needs else "plain" if mark == " " else "warning"
    field, recorded = one_line(row.field), one_line(row.recorded or "-")
    # What runs is never cut: the end of a command line is where a payload would hide.
    whole = sys.maxsize if row.attention or row.field == "command" else 200
    replayed = one_line(row.replayed or "-", whole)
    if len(field) <= _FIELD and max(len(recorded), len(replayed)) <= _CELL:
        yield Line(_cells(mark, field, recorded, replayed), tone=tone)
    else:
        yield Line(f"{mark} {field}", tone=tone)
        same = row.recorded == row.replayed
        for text in [replayed] if same else [f"recorded: {recorded}", f"replayed: {replayed}"]:
            for start in range(0, len(text), _LONGEST_LINE):
                yield Line(text[start : start + _LONGEST_LINE], _BELOW, tone, prose=True)
    if why := row.why + (f" (needs --allow {row.needs})" if row.needs else ""):
        yield Line(one_line(why, 600), _BELOW, "quiet", prose=True)


def _condensed(rows: Sequence[Row]) -> list[Row]:
    """Without rows that say nothing, and with one for all the variables that are of no account."""

    def harmless(row: Row) -> bool:
        marked = row.gap or row.mention or row.attention or row.needs
        return row.field.startswith(_VARIABLE) and not marked

    dropped = [row.field.removeprefix(_VARIABLE) for row in rows if harmless(row)]
    together = Row("command.env", None, f"{len(dropped)} dropped", ", ".join(dropped))
    shown = (together if harmless(row) else row for row in rows)
    return [row for row in dict.fromkeys(shown) if row.recorded or row.replayed or row.why]


def plan_section(plan: Plan) -> Section:
    lines = [Line(_cells(" ", "", "recorded", "replayed"), tone="quiet")]
    lines += [line for row in _condensed(plan.rows) for line in _row_lines(row)]
    legend = "! read this before you agree    ? a gap: it could keep the failure from showing"
    return Section(f"Plan ({plan.runtime})", [*lines, Line(""), Line(legend, tone="quiet")])


def _row_document(row: Row) -> dict[str, object]:
    names = ("field", "recorded", "replayed", "why", "gap", "attention", "needs")
    return {name: getattr(row, name) for name in names}


def plan_document(plan: Plan) -> dict[str, object]:
    """With the keys of a verdict's document, so that one reader serves both."""
    return {
        "verdict": None,
        "reason": "Only the plan was asked for.",
        "runtime": plan.runtime,
        "failure": None,
        "differences": [_row_document(row) for row in differing(plan.rows)],
        "plan": [_row_document(row) for row in plan.rows],
        "needs": sorted({row.needs for row in plan.rows if row.needs}),
    }


def _answers(recorded: Snapshot, outcome: Outcome) -> list[tuple[Request | None, Request]]:
    """Each replayed request beside the recorded one. A hand-written one has none."""
    replayed = outcome.recording.snapshot.requests if outcome.recording else ()
    before: dict[tuple[str, str], list[Request]] = {}
    for old in reversed(recorded.requests):
        if not old.hand_written:
            before.setdefault((bind(old.path), bind(old.body)), []).append(old)
    alike = [before.get((new.path, new.body), []) for new in replayed]
    return [(olds.pop() if olds else None, new) for olds, new in zip(alike, replayed, strict=True)]


def outcome_document(recorded: Snapshot, outcome: Outcome) -> dict[str, object]:
    def answer(request: Request | None) -> dict[str, object] | None:
        return {"status": request.status, "answer": request.answer} if request else None

    return {
        "verdict": outcome.verdict,
        "reason": outcome.reason,
        "runtime": outcome.runtime,
        "failure": failure_document(outcome.failure),
        "recorded_failure": failure_document(recorded.failure),
        "weak": outcome.weak,
        "differences": [_row_document(row) for row in outcome.differences],
        "runs": outcome.runs,
        "reproduced": outcome.reproduced,
        "image_digest": outcome.image_digest,
        "requests": [
            {
                "method": new.method,
                "path": new.path,
                "recorded": answer(old),
                "replayed": answer(new),
            }
            for old, new in _answers(recorded, outcome)
        ],
    }


def _failure_line(label: str, failure: Failure | None) -> Line:
    return Line(describe(failure, 600) if failure else "no failure", label, prose=True)


def outcome_sections(recorded: Snapshot, outcome: Outcome) -> list[Section]:
    tone: Tone = "good" if outcome.verdict == "reproduced" else "warning"
    lines = [Line(outcome.reason, tone=tone, prose=True)]
    if outcome.verdict != "reproduced":
        lines.append(_failure_line("recorded", recorded.failure))
        lines += [_failure_line("replayed", outcome.failure)] if outcome.recording else []
    if outcome.image_digest:
        lines.append(Line(outcome.image_digest, "image", "quiet"))
    answers = Section("Answers", _answer_lines(_answers(recorded, outcome)))
    return [answers, Section(f"Verdict: {outcome.verdict}", lines)]


def _answer_lines(pairs: Sequence[tuple[Request | None, Request]]) -> list[Line]:
    numbered = [(n, new.path, _said(old), _said(new)) for n, (old, new) in enumerate(pairs, 1)]
    differing_first = sorted(numbered, key=lambda answers: answers[2] == answers[3])
    lines = []
    for number, path, old, new in sorted(differing_first[:_MOST_ANSWERS]):
        columns = (wrap(said, _ANSWER, max_lines=_ANSWER_LINES) for said in (old, new))
        text = "\n".join(f"{a:<{_ANSWER}}  {b}" for a, b in zip_longest(*columns, fillvalue=""))
        lines.append(Line(text, f"{number} {path}"))
    if len(pairs) > _MOST_ANSWERS:
        lines.append(Line(f"... and {len(pairs) - _MOST_ANSWERS} more in --json", tone="quiet"))
    return lines and [Line(f"{'recorded':<{_ANSWER}}  replayed", "request", "quiet"), *lines]


def _said(request: Request | None) -> str:
    """The generated text of an OpenAI-style answer, streamed or not; else the answer itself."""
    if request is None:
        return "-"
    answer = request.answer or ""
    text = "".join(_GENERATED.findall(answer)) or answer
    return one_line(f"{request.status or 'no answer'} {text}", 2000)
