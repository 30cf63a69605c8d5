"""The line on which an error is printed, and the lines that cannot be part of its message."""

import re

from envsnap.engines.signs import ENGINE_DIED
from envsnap.failure.last_words import noticed_signal
from envsnap.failure.scanning import CRASH_SIGNS

ERROR = re.compile(
    r"((?:[\w<>]{1,80}\.){0,12})([A-Za-z_]\w{0,80})(?:\([\w.]{1,80}\))?(?::(?: |$)|$)"
)
ERROR_NAME = re.compile(r"(?:Error|Exception|Interrupt|Exit|ExceptionGroup|Iteration)$")
_OTHER_OUTPUT = re.compile(
    r"```|~~~|\"\"\"$|</?(?:details|summary|pre|code|img)|#{1,4} |---+$|\[[\w-]{1,40}\]$|\$ "
    r"|(?:\(\S{1,60}\) )?(?:\[?[\w.<>-]{1,60}@[\w.<>-]{1,80}[: ]|➜)"
    r"|Process \S{1,80}:$|Exception (?:in thread|ignored)|Killed|Aborted|Segmentation fault|zsh: "
    r"|\S{1,200}: line \d+: |\S{1,300}\.py:\d+: [A-Z_]\w{0,60}: |sys:\d+: |s(?:run|lurmstepd): "
    r"|.{0,200}?(?:\d%\||% Completed \||\"(?:GET|POST) /)|\S{1,80} exited with code|\[?envsnap\b"
    r"|Before submitting|Collecting environment|\[end of output\]|Call stack:$|╰─"
    r"|`$|={3,} .* ={3,}$|[-=]{70}$|Task exception was never retrieved|Error executing method"
    r"|!?\[[^\]]{0,200}\]\(http|##\[error\]|Unhandled error \(suppress|tip: "
)


def split_error(text: str, any_class: bool = False) -> tuple[str, str] | None:
    """The class and message of a line such as `a.b.SomeError: text` or `a.errors.Some: text`."""
    found = ERROR.match(text)
    if found is None:
        return None
    module, name = found.groups()
    if name.startswith("nccl"):  # Its codes, such as ncclSystemError, are part of a message.
        return None
    in_errors = module.endswith(("errors.", "exceptions.", ".exc."))
    is_class = name[0].isupper() and (any_class or in_errors)
    return (name, text[found.end() :]) if is_class or ERROR_NAME.search(name) else None


def begins_other_output(text: str) -> bool:
    """Whether a line is a prompt, markup, or what a shell or another process prints."""
    if _OTHER_OUTPUT.match(text) or noticed_signal(text):
        return True
    is_death = any(sign in text[:80] for sign in ENGINE_DIED) and not split_error(text)
    return is_death or any(sign in text for sign in CRASH_SIGNS)


def indent(text: str) -> int:
    """How far a line is indented."""
    return len(text) - len(text.lstrip())
