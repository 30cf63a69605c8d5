"""Chooses the one command that failed, and makes it runnable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envsnap.engines.command import Invocation, parse_command
from envsnap.engines.containers import ContainerRun
from envsnap.engines.edit import with_model, without_flag
from envsnap.engines.flags import argument_text, flag_words, json_value
from envsnap.engines.names import canonical
from envsnap.reports.code import Snippet, script_for
from envsnap.reports.logged import Logged
from envsnap.reports.outline import Outline
from envsnap.reports.typed import Typed

_SCRIPT = "repro.py"
_PLACEHOLDER = re.compile(r"\$[\w{(]|^<[^<>]*>$|^\{\w+\}$|^\.{3}$|^…$|^(?:/?path/to/|x{3})")
_SAID_TO_WORK = re.compile(
    r"(?i)\b(?:works|worked|working|workaround|fine|succeeds|fix(?:e[sd])?)\b"
)
_SAID_TO_FAIL = re.compile(r"(?i)\b(?:fail|error|crash|hang|not work|n't work|broken)")


@dataclass
class Recovered:
    argv: tuple[str, ...] = ()
    source: str | None = None
    engine: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    container: ContainerRun | None = None
    script: tuple[str, str, str] | None = None  # Its path, its text, and where that came from.
    missing: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def recover(outlines: Sequence[Outline], logged: Logged | None, ran: Typed | None) -> Recovered:
    """`ran` is the command under whose prompt the failure was printed."""
    ranked = sorted(
        ((typed, outline) for outline in outlines for typed in outline.commands),
        key=lambda pair: _rank(pair[0], pair[1], logged),
        reverse=True,
    )
    typed = ran or (ranked[0][0] if ranked else None)
    snippets = [snippet for outline in outlines for snippet in outline.snippets]
    snippet = max(snippets, key=lambda one: (bool(one.call), one.is_whole), default=None)
    invocation = parse_command(typed.argv) if typed else Invocation()
    served = logged is not None and logged.is_server
    calls = snippet is not None and snippet.call is not None
    # A script beside a server's log is its client; one beside a passing mention is the subject.
    if typed and invocation.engine != "python" and not (calls and typed.in_prose and not served):
        recovered = _typed(typed, invocation, logged)
    elif logged and served and not calls and not ran:
        recovered = _from_log(logged)
    elif snippet and (calls or (snippet.is_whole and not (typed and not invocation.script))):
        recovered = _from_code(snippet, typed if invocation.script else None, logged)
    elif typed:
        recovered = _typed(typed, invocation, logged)
    else:
        recovered = _from_log(logged) if logged else Recovered()
    models = [name for one in snippets for name in one.registered_models]
    recovered.missing[:0] = [
        f"the model's code ({name}) is missing from the report" for name in models
    ]
    others = {pair[0].argv for pair in ranked if not pair[0].in_prose and typed}
    if not ran and typed and len({argv for argv in others if argv[:2] == typed.argv[:2]}) > 1:
        recovered.guesses.append("the report gives several commands, and this one fits it best")
    return recovered


def _rank(typed: Typed, outline: Outline, logged: Logged | None) -> tuple[int, ...]:
    invocation = parse_command(typed.argv)
    known = logged.arguments if logged else {}
    agreement = sum(
        1 if known.get(name) == text else -1
        for name, text in invocation.arguments.items()
        if logged and (logged.is_exact or name in known)
    )
    start = typed.places[0] if typed.places else 0
    above = [line.text[:400] for line in outline.lines[max(start - 3, 0) : start] if line.text]
    introduction = "".join(above[-1:])
    works = _SAID_TO_WORK.search(introduction) and not _SAID_TO_FAIL.search(introduction)
    return (
        invocation.is_server,
        not typed.in_prose,
        agreement,
        not works,
        invocation.engine != "python",
        # A manifest's shell line is also found by itself, without its image and variables.
        bool(typed.container) and sum(other.argv == typed.argv for other in outline.commands) > 1,
    )


def _typed(typed: Typed, invocation: Invocation, logged: Logged | None) -> Recovered:
    recovered = Recovered(typed.argv, typed.source, env=dict(typed.env), container=typed.container)
    if typed.in_prose:
        recovered.guesses.append("found inside other text, so it may be incomplete")
    known = logged.arguments if logged else {}
    if invocation.is_server:
        _complete(recovered, invocation, logged)
        invocation = parse_command(recovered.argv)
    recovered.engine = invocation.engine
    recovered.arguments = invocation.arguments
    if invocation.engine == "python" and logged:
        recovered.arguments = invocation.arguments | known
    elif invocation.model and known.get("model", invocation.model) != invocation.model:
        recovered.guesses.append(f"the log is of a run with another model, {known['model']}")
    named = [path for path in invocation.files if "." in path]
    recovered.missing += [f"{path} is missing from the report" for path in named[:10]]
    return recovered


def _complete(recovered: Recovered, invocation: Invocation, logged: Logged | None) -> None:
    """Fill `$MODEL`, `<path>` and a `--config` file that is not there from the log."""
    known = logged.arguments if logged else {}
    blanks = [name for name, text in invocation.arguments.items() if _PLACEHOLDER.search(text)]
    if logged and "config" in invocation.arguments:
        recovered.argv = without_flag(recovered.argv, "config")
        blanks += [name for name in known if name not in invocation.arguments and name != "config"]
    recovered.argv = tuple(word for word in recovered.argv if word not in ("...", "…"))
    filled = [name for name in blanks if name in known and not _PLACEHOLDER.search(known[name])]
    for name in filled:
        if name == "model":
            recovered.argv = with_model(recovered.argv, known[name])
        else:
            recovered.argv = without_flag(recovered.argv, name) + flag_words(name, known[name])
    if filled:
        recovered.guesses.append(f"{', '.join(filled)} filled in from the log")
    if blank := [name for name in blanks if name not in filled and name != "api-key"]:
        recovered.missing.append(f"the command has only a placeholder for {', '.join(blank)}")


def _from_code(snippet: Snippet, typed: Typed | None, logged: Logged | None) -> Recovered:
    call = snippet.call
    argv = typed.argv if typed and snippet.is_whole else ("python", _SCRIPT)
    recovered = Recovered(argv, "Python code", env=(typed.env if typed else {}) | snippet.env)
    recovered.container = typed.container if typed else None
    values = dict(call.values) if call else {}
    known = _python_values(logged.arguments) if logged else {}
    if call:
        recovered.engine = call.engine
        for name in call.unknown:
            values |= known if name == "**" else {name: known[name]} if name in known else {}
        recovered.arguments = {
            _flag_name(name, call.engine): argument_text(value)
            for name, value in values.items()
            if value is not None
        }
    if snippet.is_whole or call is None:
        path = parse_command(argv).script or _SCRIPT
        name = path.rpartition("/")[2]
        recovered.argv = tuple(name if word == path else word for word in argv)
        recovered.script = (name, snippet.text + "\n", "the report's code")
        recovered.guesses.append("it runs the code that the report shows")
        return recovered
    recovered.script = (_SCRIPT, script_for(call.engine, values), "made from the report's code")
    recovered.guesses.append("a script that makes the report's engine call, and nothing else")
    if unknown := [name for name in call.unknown if name not in values]:
        recovered.missing.append(f"the values of {', '.join(unknown)} are missing from the report")
    recovered.missing.append("the code around the engine call is missing or incomplete")
    return recovered


def _flag_name(name: str, engine: str) -> str:
    return canonical(f"--{name}", engine if engine == "sglang" else None)


def _python_values(arguments: dict[str, str]) -> dict[str, object]:
    return {
        name.replace("-", "_"): text if name in ("model", "revision") else json_value(text)
        for name, text in arguments.items()
    }


def _from_log(logged: Logged) -> Recovered:
    recovered = Recovered(logged.argv(), f"command, from {logged.source}", logged.engine)
    recovered.arguments = logged.arguments
    certainty = "" if logged.is_exact else ", which does not tell what the user set from defaults"
    recovered.guesses.append(f"rebuilt from {logged.source}{certainty}")
    if logged.unusable:
        recovered.guesses.append(f"the log gives no usable value for {', '.join(logged.unusable)}")
    if logged.is_server:
        named = [path for path in parse_command(recovered.argv).files if "." in path]
        recovered.missing += [f"{path} is missing from the report" for path in named[:10]]
    else:
        text = script_for(logged.engine, _python_values(logged.arguments))
        recovered.argv, recovered.script = ("python", _SCRIPT), (_SCRIPT, text, "made from the log")
        recovered.missing.append("the reporter's script is missing from the report")
    return recovered
