"""Finds the shell commands in a report: after prompts, in code blocks and inside sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from envsnap.engines import shell
from envsnap.engines.containers import ContainerRun, parse_container_run
from envsnap.engines.entry import find_entry
from envsnap.engines.flags import is_flag, read_flags
from envsnap.engines.launchers import LAUNCHERS, without_launchers
from envsnap.reports import shapes
from envsnap.reports.paste import Lines, PastedLine
from envsnap.reports.shell_variables import MAX_CHARACTERS, ShellVariables

_SETTING = r"""[A-Za-z_]\w{0,80}=(?:[^\s"']{0,400}|"[^"]{0,400}"|'[^']{0,400}')"""
_PROGRAMS = (
    r"(?:[\w./~$-]{0,200}/)?(?:vllm {1,4}(?:serve|bench|run-batch|\\)|sglang (?:serve|generate)"
    r"|python[\d.]{0,5} "
    r"|torchrun |pytest |lm[_-]eval |(?:docker|podman|nerdctl) (?:container )?run\b)"
)
_STARTS = re.compile(
    rf"(?:{_SETTING} {{1,8}}){{0,40}}(?:{_PROGRAMS}|{_SETTING} {{0,8}}\\?$|\w+=\"[^\"]*\\$"
    rf"|(?:export|cd|source|{'|'.join(LAUNCHERS)}|(?:/bin/)?(?:ba)?sh -l?c) )"
)
_INTRODUCTION = re.compile(
    r"(?i)\s{0,40}(?:[-*•] |\d{1,2}[.)] |# |ExecStart=)?"
    r"(?:(?:\w{1,12} )?(?:command|cmd|run)[:：] ?)?"
)
_IN_SENTENCE = re.compile(
    r"(?:(?<![\w/-])|(?<=/bin/))(?:[A-Z][A-Z\d_]{2,80}=[^\s`]{1,200} ){0,20}"
    r"(?:(?:vllm|sglang) {1,4}serve|python[\d.]{0,5} (?:-u )?-m (?:vllm|sglang)\S{2,60}"
    r"|docker run) "
)
# Before a command that a shell reports as ended, or that a launcher logs.
_REPORTED = re.compile(
    r"(?:(?:Killed|[Aa]borted|fault|error)(?: \(core dumped\))?"
    rf"|(?i:command|cmd|running|executing):|\.py:\d+\](?=.*serve)) {{1,30}}(?={_PROGRAMS})"
)
_NOT_RUN = re.compile(
    r"(?i)^ +(?:example|usage): |(?:^|[$#|] ?)(?:p?grep|pkill|echo) |\bis recommended to run "
)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "–": "--"})
_TOOLS = re.compile(
    r"(?:collect|check)[-_]env|^(?:pip|uv|venv|setup\.py|json\.tool)$|/pip/|use_existing_torch"
)
# Where backslashes were lost: a flag, or an image or a model on a line before one.
_MORE = re.compile(
    r"(?: *[\w./@-]+[/:][\w./:@-]+\n){0,2}\s*(?:(?:--|[–—])[a-z]|-[a-zA-Z]{1,3}[ =.])"
)
_MODEL_FLAG = re.compile(r"--model(?:-path)?[ =]")
_ARRAY = re.compile(r"\s{0,40}(\w{1,80})(\+?)=\(")
_NEXT_PROMPT = re.compile(r"\([\w.-]{1,40}\) [\w.-]{1,40}@[\w.-]{1,64}:")
_QUOTES = {"'": "'", '"': '"', "“": "”", "‘": "’"}
_SERVER_FILE = re.compile(r"\b(sglang/launch_server|vllm/entrypoints(?:/openai)?/api_server)\.py$")
_MAX_LINES = 200
_MAX_COMMANDS = 200


@dataclass
class ShellCommand:
    """A command in a report. `argv` starts at the program: no launcher, no container engine."""

    argv: tuple[str, ...]
    env: dict[str, str]
    at: int = 0  # The line that it starts on.
    places: list[int] = field(default_factory=list)  # The lines that hold nothing else.
    source: str = "command"
    container: ContainerRun | None = None
    prompted: bool = False
    in_prose: bool = False
    has_program: bool = True  # False if the report gives only a server's flags.


def find_commands(lines: Lines, skipped: Sequence[bool]) -> list[ShellCommand]:
    """The commands that start Python or an engine, with the variables set before each."""
    found: list[ShellCommand] = []
    shell_state, end = ShellVariables(), 0
    is_sglang = any("sglang" in line.text[:400].lower() for line in lines[:400])
    server = "python -m sglang.launch_server" if is_sglang else "vllm serve"  # For bare flags.
    for at, line in enumerate(lines):
        if len(found) >= _MAX_COMMANDS:
            break
        if at < end or not line.text or len(line.text) > MAX_CHARACTERS:
            continue
        if skipped[at]:
            found += (replace(typed, at=at) for typed in _in_output(line.text))
            continue
        if array := _ARRAY.match(line.text):
            ahead = range(at, min(at + _MAX_LINES, len(lines)))
            end = next((last for last in ahead if ")" in lines[last].text), at) + 1
            shell_state.assign_array(array, [row.text for row in lines[at:end]])
            continue
        entered = shapes.after_prompt(line.text)
        text = _INTRODUCTION.sub("", line.text, 1) if entered is None else entered
        text = re.sub(r"^Environment=(?=\"?\w+=)", "export ", text)  # In a systemd unit.
        is_comment = line.fenced and line.text.lstrip().startswith("# ")
        prompted, count = entered is not None, len(found)
        if _STARTS.match(text.strip()) and not (is_comment and not _is_root_prompt(lines, at)):
            text, end = _continued(text, lines, at, skipped)
            for typed in _read(text, shell_state):
                typed.in_prose = not prompted and _trim_sentence(typed, 3)
                typed.places = list(range(at, end))
                found.append(typed)
        elif not (is_comment or _NOT_RUN.search(line.text, 0, 400)):
            for text in _mentions(line.text):
                if line.text.endswith(text):
                    text, end = _continued(text, lines, at, skipped)
                    text = text.partition("`")[0]
                if only_flags := text.startswith("--"):
                    is_whole = _MODEL_FLAG.search(text) and not lines[at - 1].text.endswith("\\")
                    text = f"{server} {text}".removesuffix('",') if is_whole else ""
                for typed in _read(text, ShellVariables(dict(shell_state.exported))):
                    typed.in_prose, typed.has_program = _trim_sentence(typed, 1), not only_flags
                    found.append(typed)
        for typed in found[count:]:
            typed.at, typed.prompted = at, prompted
            typed.source += ", in a sentence" if typed.in_prose and not prompted else ""
    return [typed for typed in found[:_MAX_COMMANDS] if _is_plausible(typed)]


def _in_output(text: str) -> Iterator[ShellCommand]:
    """A command that a shell or a launcher reports, or that a sentence quotes before an error."""
    if job := _REPORTED.search(text, 0, 300):
        for typed in _read(text[job.end() :], ShellVariables()):
            yield replace(typed, source="command, in the log", in_prose=True)
    elif _is_said(text):
        for typed in (one for said in _mentions(text) for one in _read(said, ShellVariables())):
            _trim_sentence(typed, 1)
            yield replace(typed, source="command, in a sentence", in_prose=True)


def _is_said(text: str) -> bool:
    is_a_persons = shapes.is_sentence(text) or shapes.is_personal(text)
    return is_a_persons and not _NOT_RUN.search(text, 0, 400)


def _is_root_prompt(lines: Lines, at: int) -> bool:
    """`# vllm serve` is a comment in a script, and a prompt when output follows."""
    following = (line.text for line in lines[at + 1 : at + 40] if line.text)
    text = next((text for text in following if not text.lstrip().startswith("-")), "")
    return shapes.is_output(text)


def _mentions(text: str) -> Iterator[str]:
    spans = [span.lstrip("$ ") for span in re.findall(r"`([^`]{8,4000})`", text)]
    yield from (quoted := [span for span in spans if _STARTS.match(span)][:8])
    yield from (span for span in (text.strip(), *spans[:8]) if re.match("--[a-z]", span))
    if not quoted and (found := _IN_SENTENCE.search(text, 0, 4000)):
        rest = text[found.start() :].partition("`")[0]
        opening = text[found.start() - 1 : found.start()]
        yield rest.partition(_QUOTES[opening])[0] if opening in _QUOTES else rest


def _continued(text: str, lines: Lines, at: int, skipped: Sequence[bool]) -> tuple[str, int]:
    """The whole of a command that starts on line `at`, and the line after it."""
    end, has_inner = at + 1, False
    for ahead in range(at + 1, min(at + _MAX_LINES, len(lines))):
        following = lines[ahead].text
        if skipped[ahead] or lines[ahead].block != lines[at].block or len(text) > MAX_CHARACTERS:
            break
        # A command may end with a stray backslash. Only a launcher takes another, and only one.
        is_another = ahead > end and _starts_an_engine(following)
        is_prose = _is_prose(lines[ahead])
        if (is_another or is_prose) and not _is_open(text):
            if has_inner or is_prose or _is_a_servers(text):
                break
            has_inner = True
        if not following or following.lstrip().startswith("#"):
            continue
        if slash := re.search(r"(?:\\|\s[\^`])(?:\s{1,40}#[^'\"]{0,200})?$", text[-260:]):
            text = f"{text[: len(text) - len(slash[0])]} {following.strip()}"
        elif _MORE.match("\n".join(line.text for line in lines[ahead : ahead + 3])):
            text = f"{text} {following.strip()}"
        elif _is_open(text):
            text = f"{text}\n{following}"
        else:
            break
        end = ahead + 1
    return text.removesuffix("\\"), end


def _starts_an_engine(text: str) -> bool:
    return bool(_STARTS.match(text.strip()) and _IN_SENTENCE.search(text))


def _is_prose(line: PastedLine) -> bool:
    return not line.fenced and (shapes.is_heading(line.text) or shapes.is_sentence(line.text))


def _is_a_servers(command: str) -> bool:
    return any(find_entry(one.argv).is_server for one in _read(command, ShellVariables()))


def _is_open(text: str) -> bool:
    """Whether a quoted JSON value or `-c` program goes on to the next line."""
    unquoted = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.){0,4000}"|\\.""", "", text, flags=re.DOTALL)
    return bool(re.search(r"""[ =]['"][{\[]|-l?c ['"]""", unquoted))


def _read(text: str, variables: ShellVariables) -> Iterator[ShellCommand]:
    if text.find("'") == text.find("'\\''"):  # The inside of a quoted script, as `set -x` shows it.
        text = text.replace("'\\''", "'")
    # Where the line breaks were lost, their backslashes remain.
    text = re.sub(r"\s\\\s", "  ", text.translate(_TYPOGRAPHY))
    # A sentence goes on after these marks.
    text = re.sub(r"""(?s)^([^'"{#]*?)(?:[，。；：]|: +[a-zA-Z]).*""", r"\1", text)
    text = _NEXT_PROMPT.split(text)[0]  # After a file that has no last newline.
    for command in shell.commands(text):
        words = [item for word in command for item in variables.words(word, text[word.start])]
        del words[10_000:]
        settings = dict(filter(None, map(shell.assignment, words)))
        if words[:1] == ["export"]:  # A command that follows in the same line was meant to run.
            variables.exported |= settings
            words = [word for word in words if word != "export"]
        if all(map(shell.assignment, words)):
            variables.local |= settings
        elif typed := unwrapped(words, variables.exported):
            yield typed


def unwrapped(words: Sequence[str], env: dict[str, str], depth: int = 3) -> ShellCommand | None:
    """The Python program that `words` start, or None if they start none."""
    program = next((at for at, word in enumerate(words) if not shell.assignment(word)), 0)
    if depth and (container := parse_container_run(words[program:])):
        outer = env | dict(filter(None, map(shell.assignment, words[:program])))
        inherited = {name: outer[name] for name in container.inherited_env if name in outer}
        typed = unwrapped(container.command, inherited | container.env, depth - 1)
        return typed and replace(typed, container=container)
    entry = find_entry(words)
    env = env | dict(entry.variables)
    if entry.shell_text_at is not None and depth:
        text = words[entry.shell_text_at]
        inner = list(_read(text, ShellVariables(env))) if len(text) < 2**13 else []
        servers = [typed for typed in inner if find_entry(typed.argv).is_server]
        return next(iter(servers + inner[-1:]), None)
    if entry.engine is None or any(map(_TOOLS.search, words[entry.program_at : entry.start])):
        return None
    name, *rest = without_launchers(words)
    # The reporter's paths and launchers are not those of a replay.
    start = ["python", name] if name.endswith(".py") else [name.rpartition("/")[2]]
    argv = [*start, *rest]
    if argv[1:] and (server := _SERVER_FILE.search(argv[1])):
        argv[1:2] = ["-m", server[1].replace("/", ".")]
    if re.fullmatch(r"[\w./-]+[\"']", argv[-1]):  # The end of a quotation that began lines ago.
        argv[-1] = argv[-1][:-1]
    return ShellCommand(tuple(argv), env)


def _trim_sentence(typed: ShellCommand, fewest: int) -> bool:
    """Drop a sentence that goes on after the command for at least `fewest` words.

    A stray word or two on a line of its own is left: that may be the very mistake.
    """
    argv = list(typed.argv)
    entry = find_entry(argv)
    end = len(argv)
    for flag in read_flags(argv, entry.engine, entry.start):
        last = argv[flag.end - 1]
        is_model = flag.start == entry.start and argv[entry.start - 1] == "serve"
        if not flag.name and not is_model and re.fullmatch(r"[^\W\d_]+[,.:]?|\W+|\(.*", last):
            end = flag.start
            break
        if len(flag.values) > 2 and flag.values[1].isalpha() and flag.values[1].islower():
            end = flag.start + 2
            break
        if re.search(r"\w[,.。，]$", last[-2:]):
            argv[flag.end - 1], end = last[:-1], flag.end
            break
    rest = typed.argv[end:]
    if fewest > 1 and (len(rest) < fewest or any(map(is_flag, rest[:fewest]))):
        return False
    typed.argv = tuple(argv[:end])
    return True


def _is_plausible(typed: ShellCommand) -> bool:
    """`vllm serve fails` names no model, and `python 3.12` no script."""
    entry = find_entry(typed.argv)
    rest = typed.argv[entry.start :]
    if any(re.fullmatch(r"(?i)\[(?:options?|args|flags|-h|--[a-z].*|\.{3})\]?", w) for w in rest):
        return False  # A usage line.
    if entry.engine == "python" and entry.tool:
        return any(re.search(r"/|\.py|^--model", word) for word in rest)
    if entry.engine == "python":
        return entry.script.endswith(".py") if entry.script else bool({"-c", "-m"} & {*typed.argv})
    if {"--help", "--version", "-h", "-v"} & {*rest} or rest == ("...",):
        return False
    if typed.in_prose or not (typed.prompted or len(rest) < 2 or any(map(is_flag, rest))):
        return bool(rest and re.search(r"[/\d$<{]|^-", rest[0]))
    return bool(rest) or typed.prompted
