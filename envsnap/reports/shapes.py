"""What a line of a report is, by its shape: program output, a heading, a prompt or a person."""

import re

from envsnap.failure.endings import tells_of_an_end
from envsnap.failure.lines import peel
from envsnap.failure.messages import split_error

_HEAD = 400  # A line shows its kind near its start.
_OUTPUT = re.compile(
    r"""
    \b(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)\b\]?:?\ {1,4}\[?\d{2,4}[-/]\d\d
  | Traceback\ \(most\ recent\ call\ last\):?\s*$
  | File\ "[^"]{1,300}",\ line\ \d
  | LLM\ engine\ \(v\d | server_args=(?:ServerArgs\(|\{') | args:\ (?:Namespace\(|\{')
  | \ NCCL\ (?:INFO|WARN)[ ] | ^E\ {3,}\S | \(most\ recent\ call\ first\):$
  | \d%(?:\||\ Completed\ \|)
  | \.py:\d{1,6}:\ \w{0,40}Warning:
  | (?:^|["'`]|:\ )!{8}
  | ,\ but\ you\ have\ [\w.-]{1,100}\ \d
  | ^\s{0,40}(?:E\ {3,60})?(?:
        \[?\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d | [A-Z][a-z]{2}\ {1,2}\d{1,2}\ \d\d:\d\d:\d\d[ ]
      | \#\d{1,3}\ (?:\[[^]]{1,60}\]\ [A-Z]{3}|\d{1,5}\.\d{1,3}\ |DONE\ ) | =>\ (?:CACHED\ )?\[
      | (?:During\ handling\ of\ the|The)\ above\ exception[ ,]
      | \[Gloo\] | \[\ {0,6}\d{1,9}\.\d{6}\] | [\w.-]{1,60}\ exited\ with\ code\ \d
      | \{"(?:log|message|msg|level|levelname|time|timestamp|asctime|ts|@timestamp|severity)":
      | (?:[A-Za-z_]\w{0,60}\.){0,8}[A-Z]\w{1,80}(?:Error|Exception)(?:\(\w{1,60}\))?(?::\ |:?$)
      | (?:OSError|Exception):\ | KeyboardInterrupt\b | Exception\ (?:in\ thread|ignored)
      | Fatal\ Python\ error | terminate\ called | what\(\): | frame\ \#\d | Cell\ In\ ?\[
      | usage:\ \S{1,60}\ .{0,40}\[ | [\w./-]{1,80}(?:\ [a-z-]{1,20})?:\ error:[ ]
      | (?:srun|slurmstepd):\ | Process\ [\w:-]{1,40}:$
      | (?:\S{1,200}:\ line\ \d{1,6}:\ {1,6}\d{1,9}\ |\[\d\]\+?\ {1,6}(?:\d{1,9}\ )?)?
        (?:Killed|Segmentation\ fault|Aborted|Bus\ error|Illegal\ instruction)
        (?:\ \(core\ dumped\)|:\ \d{1,2})?(?:$|\s{2}|\ (?:vllm|python|[A-Z_]{3,60}=))
    )
    """,
    re.VERBOSE,
)
_HEADINGS = (
    "your current environment|describe the bug|model input dumps|before submitting a new issue"
    "|how would you like to use vllm|how you are installing vllm|steps to reproduce|to reproduce"
    "|reproduction|expected behaviou?r|actual behaviou?r|additional context|environment|versions"
    "|system info|checklist|description|activity|no response|useful links|error logs?|run log|logs?"
)
_HEADING = re.compile(rf"(?i)#{{2,6}} \S|[^\w\[]{{0,8}}(?:{_HEADINGS})[\s.…:：*]{{0,6}}$")
_PERSON = re.compile(
    r"(?:^|[ (])(?:I|I['’](?:m|ve|d)|[Mm]y|[Tt]hanks|Thank you|[Aa]nyone|[Aa]ny (?:ideas?|help)"
    r"|works|worked|happens|cc @\w+)(?:[ ,.!?]|$)|[a-z]{2} [a-z]{2,20}\?$|[我谢请]"
)
_REMARK = re.compile(
    r"(?:This|It|The same|Same|However|But|So|Also|And|Then|After|When|With|Here|Seems|Looks),? "
    r"|[\u4e00-\u9fff]"
)
_PROMPT = re.compile(
    r"""\s{0,40}(?:\([\w./+ -]{1,60}\)\ ?){0,3}(?:
        \[?[\w.-]{1,40}@[\w.-]{1,64}(?:[:\ ][^$\#%]{0,200})?[$\#%](?:\ |$)
      | (?:(?:ba|z)?sh-[\d.]{1,6}|[~/][\w./~-]{0,200}\ ?)[$\#][ ]
      | (?:PS\ )?[A-Z]:\\[^>]{0,200}>\ ? | PS\ /[^>]{0,200}>[ ]
      | ➜\ {1,2}\S{1,80}\ (?:git:\(\S{1,80}\)\ (?:✗\ )?)?
      | [$%❯]\ | \+{1,3}\ (?=[a-zA-Z/]) | !(?=[a-zA-Z])
    )""",
    re.VERBOSE,
)


def is_output(line: str) -> bool:
    """Whether only a program would write this line."""
    peeled = peel("" if re.match(r"\s*\|.*\|", line[:_HEAD]) else line[:_HEAD])  # No table row.
    is_labelled = peeled.process or peeled.level
    return bool(is_labelled or _OUTPUT.search(line[:_HEAD]) or tells_of_an_end(peeled.text.strip()))


def is_heading(line: str) -> bool:
    """Whether the line is a heading, of Markdown or of an issue form."""
    return len(line) < 120 and bool(_HEADING.match(line.strip()))


def is_personal(line: str) -> bool:
    """Whether a person is speaking. Other prose cannot be told from an error's message."""
    return bool(_PERSON.search(line[:_HEAD]))


def is_sentence(line: str) -> bool:
    """Whether the line starts as a person's sentence does, though a program's may too."""
    return bool(re.match(r"[A-Z][a-z]*,? [a-z'’]+,? |(?:[a-z'’]+,? ){3}|[\u4e00-\u9fff]", line))


def comments_on(error: str, line: str) -> bool:
    """Whether a line right below an error's is a remark about it, and not more of its message."""
    said = split_error(peel(error[:_HEAD]).text.strip())
    return bool(said and _REMARK.match(line) and not error.endswith((":", ",")))


def after_prompt(line: str) -> str | None:
    """What was typed, if the line starts with a shell prompt."""
    prompt = _PROMPT.match(line)
    return line[prompt.end() :] if prompt else None
