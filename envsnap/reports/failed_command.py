"""Chooses the one command that failed, and makes it runnable."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from envsnap.engines.command import Invocation, parse_command
from envsnap.engines.containers import ContainerRun
from envsnap.engines.edit import with_model, without_flag
from envsnap.engines.flags import argument_text, flag_words, json_value
from envsnap.engines.names import canonical
from envsnap.model.run import IncludedFile
from envsnap.reports import shapes
from envsnap.reports.code import Snippet, script_for
from envsnap.reports.commands import ShellCommand
from envsnap.reports.logged import LoggedStart, read_logged
from envsnap.reports.outline import Outline
from envsnap.reports.paste import Lines
from envsnap.reports.sentences import Clause, clauses

_SCRIPT, _MEMBER = "repro.py", "files/script.py"
_ROLES = {
    "prefill": ("disaggregation/prefill.py", "Prefill batch", "Prefill transfer failed"),
    "decode": ("disaggregation/decode.py", "Decode batch", "Decode transfer failed"),
}
_PLACEHOLDER = re.compile(r"\$[\w{(]|^<[^<>]*>$|^\{\w+\}$|^\.{3}$|^…$|^(?:/?path/to/|x{3})")


@dataclass
class FailedCommand:
    """A command to replay, with what had to be guessed and what it still lacks."""

    argv: tuple[str, ...] = ()
    source: str | None = None
    engine: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    container: ContainerRun | None = None
    script: IncludedFile | None = None
    code: str = ""  # The script's text.
    missing: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def failed_command(outline: Outline, log: str, lead_up: Sequence[int]) -> FailedCommand:
    """The command of the run that printed `log`. `lead_up` are the places before its failure."""
    logged, commands, snippets = read_logged(log), outline.commands, outline.snippets
    prompts = [at for at in lead_up if shapes.after_prompt(outline.lines[at].text)]
    ran = next((c for c in reversed(commands) if c.prompted and [c.at] == prompts[-1:]), None)
    failed_at = lead_up[-1] if lead_up else -1
    role, telling = _role(log), _telling_words(outline)

    def rank(typed: ShellCommand) -> tuple[int, ...]:
        in_title = bool(telling & _words(typed.argv))
        return (*_rank(typed, outline, logged, failed_at, role), in_title)

    typed = ran or max(commands, key=rank, default=None)
    snippet = max(snippets, key=lambda one: _rank_code(one, outline, logged), default=None)
    invocation = parse_command(typed.argv) if typed else Invocation()
    served = logged is not None and logged.is_server
    calls = snippet is not None and snippet.call is not None
    if snippet and not snippet.is_whole and invocation.script and invocation.model:
        snippet, calls = None, False  # The script takes its settings from its command line.
    if logged and served and typed and typed.in_prose and invocation.is_server:
        is_its = logged.arguments.get("model") in (None, invocation.model) and typed.has_program
        typed, invocation = (typed, invocation) if is_its else (None, Invocation())
    # A script beside a server's log is its client; one beside a passing mention is the subject.
    if typed and invocation.engine != "python" and not (calls and typed.in_prose and not served):
        chosen = _from_shell(typed, logged)
    elif logged and served and not calls and not (ran and typed):
        chosen = _from_log(logged)
    elif snippet and (calls or (snippet.is_whole and not (typed and not invocation.script))):
        chosen = _from_code(snippet, typed if invocation.script else None, logged)
    elif typed:
        chosen = _from_shell(typed, logged)
    else:
        chosen = _from_log(logged) if logged else FailedCommand()
    if logged and chosen.engine in (None, "python"):
        chosen.engine, chosen.arguments = logged.engine, chosen.arguments | logged.arguments
    registered = dict.fromkeys(name for one in snippets for name in one.registered_models)
    code = [f"the model's code ({name})" for name in registered]
    files = [] if chosen.script else [f for f in parse_command(chosen.argv).files if "." in f]
    chosen.missing[:0] = [f"{what} is missing from the report" for what in code]
    chosen.missing += [f"{path} is missing from the report" for path in files[:10]]
    others = {other.argv for other in commands if not other.in_prose}
    if not ran and typed and len({argv for argv in others if argv[:2] == typed.argv[:2]}) > 1:
        chosen.guesses.append("the report gives several commands, and this one fits it best")
    return chosen


def _role(log: str) -> str | None:
    """Which side of a split into prefill and decode servers wrote the log, if it is just one."""
    roles = {role for role, signs in _ROLES.items() if any(sign in log for sign in signs)}
    return roles.pop() if len(roles) == 1 else None


def _rank(
    typed: ShellCommand,
    outline: Outline,
    logged: LoggedStart | None,
    failed_at: int,
    role: str | None,
) -> tuple[int, ...]:
    invocation = parse_command(typed.argv)
    known, is_exact = (logged.arguments, logged.is_exact) if logged else ({}, False)
    given = [pair for pair in invocation.arguments.items() if is_exact or pair[0] in known]
    agreement = sum(1 if known.get(name) == text else -1 for name, text in given)
    others = [other.argv for other in outline.commands if other is not typed]
    size, works = len(typed.argv), _said_to_work(typed, outline.lines)
    is_cut = any(len(argv) > size and argv[: size - 1] == typed.argv[:-1] for argv in others)
    return (
        invocation.is_server,
        invocation.engine == outline.subject == "sglang",
        agreement > 0 or not works,
        not typed.in_prose,
        not works,
        agreement,
        invocation.engine != "python",
        bool(invocation.model),
        not (is_cut and typed.in_prose),  # `ps` stops at the terminal's edge.
        role is None or invocation.arguments.get("disaggregation-mode", role) == role,
        invocation.arguments.get("node-rank", "0") == "0"
        and "headless" not in invocation.arguments,
        # A manifest's shell line is also found by itself, without its image and variables.
        bool(typed.container) and typed.argv in others,
        typed.at if typed.at < failed_at else -1,  # The nearest above the failure.
        works is False,
    )


def _rank_code(snippet: Snippet, outline: Outline, logged: LoggedStart | None) -> tuple[int, ...]:
    values = snippet.call.values if snippet.call else {}
    model = str(values.get("model") or values.get("model_path") or "")
    about = re.compile(rf"{re.escape(model.rstrip('/').rpartition('/')[2])}(?![\w-])")
    said = [one for one in clauses(outline.prose, about) if model and about.search(one.subject)]
    return (
        bool(snippet.call),
        snippet.call is not None and snippet.call.engine == outline.subject,
        bool(model) and logged is not None and logged.arguments.get("model") == model,
        not any(clause.works for clause in said),
        snippet.is_whole,
        any(clause.in_title for clause in said),
    )


def _telling_words(outline: Outline) -> set[str]:
    """The title's words that set one command apart from the others."""
    commands = {typed.argv for typed in outline.commands}
    counts = Counter(word for argv in commands for word in _words(argv))
    return {word for word in _words(outline.prose[:1]) if counts[word] == 1}


def _words(texts: Sequence[str]) -> set[str]:
    return set(re.findall(r"[a-z]{3,}\d*", " ".join(texts)[:4000].lower()))


def _said_to_work(typed: ShellCommand, lines: Lines) -> bool | None:
    """What its own clause, the words that introduce it or those that follow it say."""
    last, nothing = typed.argv[-1], Clause("")
    own = next((one for one in clauses([lines[typed.at].text]) if last in one.text), nothing)
    if typed.in_prose or f"{last}: " in own.text:
        return own.works
    end = typed.places[-1] + 1 if typed.places else typed.at
    above = [line.text for line in lines[max(typed.at - 8, 0) : typed.at] if line.text]
    above = [text for text in above if not re.match(r"\s*(?:export )?\w+=|\[Bug", text)]
    below = [line.text for line in lines[end : end + 3] if line.text]
    verdict = [nothing, *clauses(above[-1:])][-1].works
    after = next(clauses(below[:1]), nothing)
    if verdict is None and after.works and not after.text.endswith(":"):
        return True
    return verdict


def _from_shell(typed: ShellCommand, logged: LoggedStart | None) -> FailedCommand:
    invocation = parse_command(typed.argv)
    chosen = FailedCommand(typed.argv, typed.source, env=dict(typed.env), container=typed.container)
    if typed.in_prose:
        chosen.guesses.append("found inside other text, so it may be incomplete")
    known = logged.arguments if logged else {}
    if invocation.is_server:
        _complete(chosen, invocation, logged)
        invocation = parse_command(chosen.argv)
    chosen.engine, chosen.arguments = invocation.engine, invocation.arguments
    if invocation.model and known.get("model", invocation.model) != invocation.model:
        chosen.guesses.append(f"the log is of a run with another model, {known['model']}")
    return chosen


def _complete(chosen: FailedCommand, invocation: Invocation, logged: LoggedStart | None) -> None:
    """Fill `$MODEL`, `<path>` and a `--config` file that is not there from the log."""
    known = logged.arguments if logged else {}
    blanks = [name for name, text in invocation.arguments.items() if _PLACEHOLDER.search(text)]
    if logged and "config" in invocation.arguments:
        chosen.argv = without_flag(chosen.argv, "config")
        blanks += [name for name in known if name not in invocation.arguments and name != "config"]
    chosen.argv = tuple(word for word in chosen.argv if word not in ("...", "…"))
    filled = [name for name in blanks if name in known and not _PLACEHOLDER.search(known[name])]
    for name in filled:
        if name == "model":
            chosen.argv = with_model(chosen.argv, known[name])
        else:
            chosen.argv = without_flag(chosen.argv, name) + flag_words(name, known[name])
    if filled:
        chosen.guesses.append(f"{', '.join(filled)} filled in from the log")
    if blank := [name for name in blanks if name not in filled and name != "api-key"]:
        chosen.missing.append(f"the command has only a placeholder for {', '.join(blank)}")


def _from_code(
    snippet: Snippet, typed: ShellCommand | None, logged: LoggedStart | None
) -> FailedCommand:
    call = snippet.call
    argv = typed.argv if typed and snippet.is_whole else ("python", _SCRIPT)
    chosen = FailedCommand(argv, "Python code", env=(typed.env if typed else {}) | snippet.env)
    chosen.container = typed.container if typed else None
    values = dict(call.values) if call else {}
    known = _python_values(logged.arguments) if logged else {}
    if call:
        chosen.engine = call.engine
        for name in call.unknown:
            values |= known if name == "**" else {name: known[name]} if name in known else {}
        spelling = call.engine if call.engine == "sglang" else None
        given = {name: argument_text(value) for name, value in values.items() if value is not None}
        chosen.arguments = {canonical(f"--{name}", spelling): text for name, text in given.items()}
    if snippet.is_whole or call is None:
        path = parse_command(argv).script or _SCRIPT
        name = path.rpartition("/")[2]
        chosen.argv = tuple(name if word == path else word for word in argv)
        chosen.script = IncludedFile(name, _MEMBER, "the report's code")
        chosen.code = snippet.text + "\n"
        chosen.guesses.append("it runs the code that the report shows")
        return chosen
    chosen.script = IncludedFile(_SCRIPT, _MEMBER, "made from the report's code")
    chosen.code = script_for(call.engine, values)
    chosen.guesses.append("a script that makes the report's engine call, and nothing else")
    if unknown := [name for name in call.unknown if name not in values]:
        chosen.missing.append(f"the values of {', '.join(unknown)} are missing from the report")
    chosen.missing.append("the code around the engine call is missing or incomplete")
    return chosen


def _python_values(arguments: dict[str, str]) -> dict[str, object]:
    return {
        name.replace("-", "_"): text if name in ("model", "revision") else json_value(text)
        for name, text in arguments.items()
    }


def _from_log(logged: LoggedStart) -> FailedCommand:
    chosen = FailedCommand(logged.argv(), f"command, from {logged.source}")
    certainty = "" if logged.is_exact else ", which does not tell what the user set from defaults"
    chosen.guesses.append(f"rebuilt from {logged.source}{certainty}")
    if logged.unusable:
        chosen.guesses.append(f"the log gives no usable value for {', '.join(logged.unusable)}")
    if not logged.is_server:
        chosen.code = script_for(logged.engine, _python_values(logged.arguments))
        chosen.argv = ("python", _SCRIPT)
        chosen.script = IncludedFile(_SCRIPT, _MEMBER, "made from the log")
        chosen.missing.append("the reporter's script is missing from the report")
    return chosen
