"""Whether two runs failed in the same way: by type, wording and place."""

import re
from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from envsnap.failure.effects import kernel_fault
from envsnap.failure.fingerprint import (
    EXHAUSTION,
    fingerprint,
    is_bare_signal,
    is_weak,
    kernel_words,
)
from envsnap.failure.sites import file_name, function_name, is_standard, own_frames, site
from envsnap.failure.templates import fixed_words, split_message
from envsnap.failure.values import gives_a_reason, random_ids, without_values
from envsnap.failure.wording import SOME_NAME, SOME_TEXT, wording, words_of
from envsnap.model.failure import Failure, Frame
from envsnap.text import one_line

ALL_CODE = "*"  # In `changed`: no file is known to be the same.
ALL_PACKAGES = "site-packages"  # In `changed`: no installed package is known to be the same.
_LIBRARY = re.compile(r"-packages[/\\]|/(?:vllm/vllm|python/sglang)/")
# Installers write their own launch scripts, and a notebook's cells are replayed as one file.
_UNSTEADY_LINES = re.compile(r"/bin/[\w-]+$|^<(?:cell|ipython)|ipykernel_")
# One thing of three words or more is missing from one class or module, wherever it is asked for.
_LACKS_A_LONG_NAME = re.compile(
    r"^(?!'NoneType').{0,200}(has no attribute|cannot import name) '_*[a-z\d]+(_[a-z\d]+){2,}'"
)
_LONGEST_NAME = 4  # Words, as in a host's full name.


class Sameness(NamedTuple):
    """The answer of `same_failure`."""

    same: bool
    why: str = ""  # A clause: how they differ, or why the match is weak.
    weak: bool = False  # The match, or the difference, may be chance.


_SAME = Sameness(True)


def same_failure(
    recorded: Failure,
    replayed: Failure,
    *,
    changed: Collection[str] = (),
    names: Collection[str] = (),
) -> Sameness:
    """Whether `replayed` is the failure that was recorded, and if not, how it differs.

    `changed` holds the code that differs between the two runs, where lines are not compared:
    packages ("numpy"), files ("app/run.py"), `ALL_PACKAGES` or `ALL_CODE`. `names` holds what
    the two runs call the same thing, such as both users' names or a model's id and its folder.
    """
    if kernel_fault(recorded) or kernel_fault(replayed):
        return _same_kernel_fault(recorded, replayed)
    if (
        recorded.kind == replayed.kind == "exception"
        and recorded.probable
        and not recorded.exception
    ):
        return _same_without_class(recorded, replayed)
    if _type(recorded) != _type(replayed):
        return Sameness(False, f"it is {_type(replayed)}, not {_type(recorded)}")
    names = [*names, *random_ids(recorded.message, replayed.message)]
    if recorded.kind == "hang":
        answers = [_same_hang(recorded, replayed, changed)]
    elif recorded.kind in ("exit", "oom-kill"):
        answers = [_same_exit(recorded, replayed, names)]
    else:
        bare = recorded.kind == "signal" and is_bare_signal(recorded) and is_bare_signal(replayed)
        answers = [
            _same_test(recorded, replayed),
            _SAME if bare else _same_message(recorded, replayed, names),
            _same_place(recorded, replayed, changed),
        ]
    if is_weak(recorded):
        answers.append(Sameness(True, "there is little to compare but how it ended", weak=True))
    # A firm difference decides, then a doubtful one, then a doubtful match.
    return min(answers, key=lambda answer: (answer.same, answer.weak != answer.same))


def _same_without_class(recorded: Failure, replayed: Failure) -> Sameness:
    """A report may give only an error's words, or only the top of its traceback."""
    if recorded.frames:
        # Every error passes through the outer frames, so those show nothing.
        fits = site(recorded.frames[-1]) in map(site, own_frames(replayed.frames)[-3:])
    else:
        was, now = (" ".join(words_of(one_line(f.message, 2000))) for f in (recorded, replayed))
        fits = bool(was) and f" {was} " in f" {now} "
    return Sameness(fits, "the report does not give the error's class", weak=True)


def _type(failure: Failure) -> str:
    plain = {"hang": "a hang", "oom-kill": "an OOM kill", "exit": "an exit with no traceback"}
    return plain.get(failure.kind) or failure.exception or failure.signal or failure.kind


def _unnamed(text: str, names: Collection[str]) -> str:
    """The text with a placeholder, which anything fits, for each of the names."""
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "REDACTED_USER", text)
    return text


def _said(failure: Failure) -> str:
    return f'"{one_line(failure.message, 100)}"'


def _same_test(recorded: Failure, replayed: Failure) -> Sameness:
    was, now = recorded.test, replayed.test
    if not (was and now) or was == now:
        return _SAME
    if "REDACTED_" in was and _fit(words_of(was), words_of(now)):
        return _SAME
    # A parameter may be drawn at random.
    weak = was.partition("[")[0] == now.partition("[")[0]
    return Sameness(False, f"the test that failed is {now}, not {was}", weak)


def _same_kernel_fault(recorded: Failure, replayed: Failure) -> Sameness:
    one, other = (kernel_fault(failure) or _type(failure) for failure in (recorded, replayed))
    if one != other:
        return Sameness(False, f"it is {other}, not {one}")
    if not (recorded.kernel_assertion and replayed.kernel_assertion):
        return Sameness(True, "a GPU error has no place, and no kernel said more", weak=True)
    if kernel_words(recorded) == kernel_words(replayed):
        return _SAME
    asserted = f"`{replayed.kernel_assertion}`, not `{recorded.kernel_assertion}`"
    return Sameness(False, f"the kernel's failed assertion is {asserted}")


def _same_exit(recorded: Failure, replayed: Failure, names: Collection[str]) -> Sameness:
    if recorded.exit_code is None:  # A pasted report seldom gives it.
        replayed = replace(replayed, exit_code=None)
    if fingerprint(recorded) != fingerprint(replayed):
        if recorded.exit_code != replayed.exit_code:
            return Sameness(False, f"its status is {replayed.exit_code}, not {recorded.exit_code}")
        if not (answer := _same_message(recorded, replayed, names)).same:
            return answer
    one, other = (f.message.partition("\nIts last words: ")[2] for f in (recorded, replayed))
    if _fit(*(wording(Failure("exit", message=_unnamed(text, names))) for text in (one, other))):
        return _SAME
    return Sameness(False, f'its last words are "{other}", not "{one}"', weak=True)


def _same_hang(recorded: Failure, replayed: Failure, changed: Collection[str]) -> Sameness:
    if not (recorded.frames and replayed.frames):
        waits = [fingerprint(replace(failure, frames=())) for failure in (recorded, replayed)]
        silent = recorded.message.startswith("No progress") and (recorded.frames or replayed.frames)
        same = waits[0] == waits[1] and not silent
        return Sameness(same, "there are not two stacks to compare", weak=True)
    one, other = own_frames(recorded.frames), own_frames(replayed.frames)
    if fingerprint(recorded) != fingerprint(replayed):
        where = (
            f"it is stuck at {_where(other[-1])}, not {_where(one[-1])}" if one and other else ""
        )
        return Sameness(False, where or "it is stuck elsewhere", weak=True)
    if is_weak(recorded) or (answer := _same_callers(one, other, changed)).same:
        return _SAME
    # A loop is caught at any of its lines. A wait in the standard library stays where it is.
    blocked = is_standard(recorded.frames[-1]) and is_standard(replayed.frames[-1])
    spins = not blocked and _same_callers(one[:-1], other[:-1], changed).same
    return Sameness(spins, answer.why, weak=True)


def _same_message(recorded: Failure, replayed: Failure, names: Collection[str]) -> Sameness:
    answer = _same_wording(recorded, replayed, names)
    doubtful = [] if answer.same else random_ids(recorded.message, replayed.message, surely=False)
    is_chance = doubtful and _same_wording(recorded, replayed, [*names, *doubtful]).same
    return answer._replace(weak=True) if is_chance else answer


def _same_wording(recorded: Failure, replayed: Failure, names: Collection[str]) -> Sameness:
    differs = Sameness(False, f"it says {_said(replayed)}, not {_said(recorded)}")
    # pytest's summary line is cut at the terminal's width, and a paste anywhere.
    in_summary = recorded.test and not any(frame.line for frame in recorded.frames)
    is_cut = in_summary and recorded.message.endswith("...")
    if is_cut or (recorded.probable and not recorded.message):
        start = words_of(recorded.message)[:-1]
        if start == words_of(replayed.message)[: len(start)]:
            return Sameness(True, "the recorded message is cut short", weak=True)
    sources = [f.frames[-1].source if f.frames else None for f in (recorded, replayed)]
    pieces = split_message(recorded.message, sources[0])
    was, now = fixed_words(pieces), fixed_words(split_message(replayed.message, sources[1]))
    if sources[0] == sources[1] and was and now and was != now:
        return differs
    files = _project_files(recorded, names), _project_files(replayed, names)
    if all(files) and not _fit(*files):
        return differs
    # A paste may lack the source line, and a release or redaction may change it.
    ways = sources[:1] if sources[0] == sources[1] else [*sources, None]
    for guess, source in product((False, True), ways):
        one, other = (
            _unnamed(without_values(_raised_by(source, f), guess), names)
            for f in (recorded, replayed)
        )
        if not _fit(words_of(one), words_of(other)):
            continue
        is_projects = _project(recorded.frames[-1:]) and "raise" in (source or "")
        if is_projects and _differ_below(one, other):
            return Sameness(False, "its message differs after the first line", weak=True)
        if guess:
            return Sameness(True, f"{differs.why}, which was taken for sampled text", weak=True)
        return _SAME
    # The same fixed words, around a value of which nothing says whether it varies.
    return differs._replace(weak=bool(was) and was == now and not gives_a_reason(pieces))


def _differ_below(one: str, other: str) -> bool:
    """Whether two messages part ways further down. Later output may lengthen either."""
    was, now = (words_of(" ".join(text.split("\n")[:4])) for text in (one, other))
    shorter = min(len(was), len(now))
    return not (_fit(was, now) or _fit(was[:shorter], now[:shorter]))


def _raised_by(source: str | None, failure: Failure) -> Failure:
    return replace(failure, frames=(Frame("", "", source=source),))


def _project_files(failure: Failure, names: Collection[str]) -> list[str]:
    """The words of the message's paths below the program's own folder, less that folder."""
    folder = next((f.file for f in _project(own_frames(failure.frames))), "").rpartition("/")[0]
    if folder.count("/") < 1 or folder == "/tmp":
        return []
    first_line = failure.message.partition("\n")[0]
    paths = re.findall(rf"""{re.escape(folder)}/(\w[^\s'"]*)""", first_line)
    return words_of(_unnamed(" ".join(path for path in paths if "-packages/" not in path), names))


def _fit(one: list[str], other: list[str]) -> bool:
    """Whether two wordings are equal, with anything in place of what redaction took out."""
    return _fits_pattern(one, other) or _fits_pattern(other, one)


def _fits_pattern(pattern: list[str], words: list[str]) -> bool:
    words = [word for word in words if word not in (SOME_NAME, SOME_TEXT)]
    if "".join(pattern) == "".join(words):  # Wrapping and pasting both change spaces.
        return True
    reached = {0}
    for word in pattern:
        if word in (SOME_NAME, SOME_TEXT):
            most = _LONGEST_NAME if word == SOME_NAME else len(words)
            reached = {at + n for at in reached for n in range(min(most, len(words) - at) + 1)}
        else:
            reached = {at + 1 for at in reached if words[at : at + 1] == [word]}
    return len(words) in reached


def _same_place(recorded: Failure, replayed: Failure, changed: Collection[str]) -> Sameness:
    one, other = own_frames(recorded.frames), own_frames(replayed.frames)
    if not (one and other):
        has_place = recorded.kind == "exception" and not _type(recorded).startswith("HTTP")
        weak = has_place or bool(one or other)
        return Sameness(True, "there is no traceback to compare", weak=True) if weak else _SAME
    if recorded.exception in (*EXHAUSTION, "KeyboardInterrupt"):
        return _same_callers(_project(one)[:1], _project(other)[:1], changed)
    was, now = one[-1], other[-1]
    elsewhere = Sameness(False, f"it is raised at {_where(now)}, not {_where(was)}")
    if _is_changed(was, changed) or _is_changed(now, changed):
        # Code moves between releases, so the fingerprint's looser place is all that holds.
        moved = fingerprint(recorded) != fingerprint(replace(replayed, message=recorded.message))
        if moved and (site(was) != site(now) or not recorded.message):
            if recorded.message == replayed.message and _LACKS_A_LONG_NAME.search(recorded.message):
                return Sameness(True, f"{elsewhere.why}, in code that has changed", weak=True)
            return elsewhere._replace(weak=bool(recorded.message))
    elif not _same_line(was, now, changed):
        return elsewhere
    answer = _same_callers(one, other, changed)
    if answer.same and not (was.line and now.line):
        return Sameness(True, "there is no line number to compare", weak=True)
    return answer


def _same_callers(
    recorded: Sequence[Frame], replayed: Sequence[Frame], changed: Collection[str]
) -> Sameness:
    """Compare the ways to the error, from the inside, since a paste may be cut at the top."""
    pairs = list(zip(reversed(recorded), reversed(replayed), strict=False))
    if any(site(was) != site(now) for was, now in pairs):
        # A setting takes a library by another way to the same fault, so only the project counts.
        installed = {site(f) for f in (*recorded, *replayed) if _LIBRARY.search(f.file)}
        one, other = (
            [f for f in _project(frames) if not (site(f) in installed or _is_changed(f, changed))]
            for frames in (recorded, replayed)
        )
        pairs = list(zip(reversed(_once(one)), reversed(_once(other)), strict=False))
    for was, now in pairs:
        if not _same_line(was, now, changed):
            return Sameness(False, f"it is reached from {_where(now)}, not {_where(was)}")
    return _SAME


def _once(frames: Sequence[Frame]) -> list[Frame]:
    """Each function's outermost call: how deep a recursion goes depends on the data."""
    return list({site(frame): frame for frame in reversed(frames)}.values())[::-1]


def _project(frames: Sequence[Frame]) -> list[Frame]:
    installed = (_LIBRARY.search(f.file) or is_standard(f) or "/bin/" in f.file for f in frames)
    return [frame for frame, is_other in zip(frames, installed, strict=True) if not is_other]


def _same_line(was: Frame, now: Frame, changed: Collection[str]) -> bool:
    if _is_changed(was, changed) or _is_changed(now, changed):
        return True
    typed_in = site(was).startswith(":") or site(now).startswith(":")
    if function_name(was) != function_name(now) or not (typed_in or site(was) == site(now)):
        return False
    return was.line == now.line or None in (was.line, now.line)


def _is_changed(frame: Frame, changed: Collection[str]) -> bool:
    """Whether the frame's lines may be numbered otherwise in the other run."""
    if ALL_CODE in changed or is_standard(frame) or _UNSTEADY_LINES.search(frame.file):
        return True
    path = _normal(frame.file).replace("dist_packages", "site_packages")
    _, installed, inside = path.rpartition("/site_packages/")
    if installed and ALL_PACKAGES in changed:
        return True
    # An environment is often named after a package, so its own folders do not count.
    path = f"/{inside}"
    return any(
        f"/{name}/" in path or path.endswith((f"/{name}", f"/{name}.py"))
        for name in (_normal(name).strip("/") for name in changed)
    )


def _normal(path: str) -> str:
    return path.lower().replace("-", "_").replace("\\", "/")


def _where(frame: Frame) -> str:
    line = f":{frame.line}" if frame.line else ""
    return f"{file_name(frame)}{line} in {frame.function}"
