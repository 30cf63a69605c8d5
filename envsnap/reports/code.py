"""Finds Python code in a report, and the `LLM(...)` call in it. Code is parsed, never run."""

import ast
import builtins
import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from envsnap.engines.literals import literal, parsed
from envsnap.reports import shapes
from envsnap.reports.paste import Lines

_CALL = re.compile(
    r"(?<![\w'\"])(LLM|(?:Async)?EngineArgs|(?:sgl|sglang)\.(?:Engine|Runtime)"
    r"|(?:Engine|Runtime)(?=\(\s{0,40}model_path))\("
)
_IMPORT = re.compile(
    r"\s{0,40}(?:import [\w.]+(?: as \w+|(?:, ?[\w.]+){1,20})?$|from [\w.]+ import [\w(*])"
)
_STATEMENT = re.compile(
    r"\s|[#@)\]}\"']|[\w.\[\]\"', ]{1,200}?(?: ?[-+*/|]?= ?\S|\()"
    r"|(?:if|elif|else|for|while|with|def|async|class|try|except|finally)\b.{0,400}[:(,]$"
    r"|(?:return|raise|assert|del|await|pass|import|from)\b"
)
_ASSIGNED = re.compile(r"(?m)^[ \t]{0,40}(\w{1,80})(?:: ?\w{1,20})? ?= ?(.{1,1000})$")
_ENVIRON = re.compile(r"""os\.environ\[['"](\w{1,128})['"]\] ?= ?['"]([^'"\n]{0,1000})['"]""")
_REGISTERED = re.compile(r"""register_model\(\s{0,40}['"](\w{1,100})['"]""")
_MAKERS = {"vllm": ("from vllm import LLM", "LLM"), "sglang": ("import sglang", "sglang.Engine")}
_MAX_CHARACTERS = 2**16
_MAX_SNIPPETS = 40


@dataclass
class EngineCall:
    """A call that builds an engine, with the arguments whose values are literal."""

    engine: str
    values: dict[str, object]
    unknown: list[str]  # Arguments whose values the text does not give.


@dataclass
class Snippet:
    """A piece of Python code in a report."""

    text: str
    places: list[int]
    call: EngineCall | None
    is_whole: bool  # It parses, imports something and uses no name that it lacks.
    env: dict[str, str]
    registered_models: list[str]


def find_snippets(lines: Lines, skipped: Sequence[bool]) -> list[Snippet]:
    """The pieces of code among the lines that are not `skipped`."""

    def stretch(at: int) -> int | None:
        return None if skipped[at] or shapes.after_prompt(lines[at].text) else lines[at].block

    snippets: list[Snippet] = []
    for block, group in groupby(range(len(lines)), stretch):
        for part in _code_runs(lines, list(group)) if block is not None else ():
            text = textwrap.dedent("\n".join(lines[at].text for at in part)).strip("\n")
            if len(text) < _MAX_CHARACTERS and len(snippets) < _MAX_SNIPPETS:
                snippets += _snippets(text, part)
    return snippets


def _code_runs(lines: Lines, places: list[int]) -> list[list[int]]:
    """A fenced block is one piece. Outside fences, code ends where a line is no statement."""

    def is_code(at: int) -> bool:
        text = lines[at].text[:1000]
        return lines[at].fenced or not text or bool(_STATEMENT.match(text) or _CALL.search(text))

    def shows_code(at: int) -> bool:
        text = lines[at].text[:1000]
        is_quoted = re.match(r"\s*(?:-*> ?)?\d{1,6}[ :]", text)  # IPython's view of a frame.
        marks = (_IMPORT.match(text), _CALL.search(text), _REGISTERED.search(text))
        return any(marks) and not is_quoted

    runs = [list(run) for code, run in groupby(places, is_code) if code]
    return [run for run in runs if any(map(shows_code, run))]


def _snippets(text: str, places: list[int]) -> list[Snippet]:
    """The code, once for each engine that it builds."""
    tree = parsed(text)
    env = dict(_ENVIRON.findall(re.sub(r"(?m)^\s{0,40}#.*", "", text)))
    undefined = [] if re.search(r"(?m)^\s{0,8}class \w", text) else _REGISTERED.findall(text)[:5]
    calls: list[EngineCall | None] = [*_calls(text)]
    is_whole = bool(tree and _is_whole(tree))
    return [Snippet(text, places, call, is_whole, env, undefined) for call in calls or [None]]


def _is_whole(tree: ast.Module) -> bool:
    bound, imports = {*dir(builtins), "__file__"}, False
    used: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
            imports = True
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.Constant) and node.value is ...:
            return False  # Something was left out.
        elif isinstance(name := getattr(node, "name", None), str):
            bound.add(name)
    return imports and used <= bound


def _calls(text: str) -> Iterator[EngineCall]:
    constants = dict(reversed(_ASSIGNED.findall(text)))
    for found in list(_CALL.finditer(text))[:8]:
        line_start = text.rfind("\n", 0, found.start()) + 1
        node = None if "#" in text[line_start : found.start()] else _call_at(text, found.start())
        if node is None or not (node.args or node.keywords):
            continue
        call = EngineCall("sglang" if found[1].endswith(("Engine", "Runtime")) else "vllm", {}, [])
        positional = zip(("model", "tokenizer"), node.args, strict=False)
        named = ((word.arg or "**", word.value) for word in node.keywords)
        for name, value in (*positional, *named):
            is_name = isinstance(value, ast.Name)  # The code may set it to a literal.
            known = literal(constants.get(ast.unparse(value), "...").strip() if is_name else value)
            if known is ...:
                call.unknown.append(name)
            elif name == "**" and isinstance(known, dict):
                call.values |= {key: item for key, item in known.items() if isinstance(key, str)}
            else:
                call.values[name] = known
        if call.values or "=" in text:  # Not a sentence's `LLM(...)`.
            yield call


def _call_at(text: str, start: int) -> ast.Call | None:
    """The shortest text from `start` that parses as a call."""
    for bracket in list(re.finditer(r"\)", text[start : start + 8000]))[:40]:
        tree = parsed(text[start : start + bracket.end()])
        statement = tree.body[0] if tree else None
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            return statement.value
    return None


def script_for(engine: str, values: Mapping[str, object]) -> str:
    """Write a program that only builds the engine. Each value is written as a literal."""
    imports, maker = _MAKERS[engine]
    arguments = [
        f"        {name}={value!r},\n"
        for name, value in values.items()
        if name.isidentifier() and not keyword.iskeyword(name)
    ]
    return f'{imports}\n\nif __name__ == "__main__":\n    {maker}(\n{"".join(arguments)}    )\n'
