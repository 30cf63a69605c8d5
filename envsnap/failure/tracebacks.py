"""Assembling Python tracebacks from lines, each process's separately."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from envsnap.failure.boxed import RichBox
from envsnap.failure.lines import LogLine
from envsnap.failure.messages import ERROR, ERROR_NAME, begins_other_output, indent, split_error
from envsnap.failure.scanning import TRACEBACK_HEADER
from envsnap.model.failure import Frame

_PATIENCE = 200  # Lines of other output after which a traceback is taken to be over.
_MOST_MESSAGE_LINES = 1000
_MOST_FRAMES = 200
_MOST_PARAGRAPHS = 3
_ONE_LINE = (
    *("AttributeError", "IndexError", "KeyError", "NameError", "ZeroDivisionError"),
    *("ModuleNotFoundError", "FileNotFoundError", "UnboundLocalError"),
)
# A paste may begin in the middle of a frame's line.
_FRAME = re.compile(
    r'(?:File "|(?=[\w./-]+"))([^"]{1,1000})", line (\d{1,9})(?:, in ?(\S{0,200}))?$'
)
_NOTEBOOK_FRAME = re.compile(
    r"(?:File (\S{1,1000}):(\d{1,9})|Cell In ?\[\d+\], line \d+)(?:, in ([\w.<>]{1,200})|$)"
)
# IPython before 8, which Colab has. Copied from there, the file is a Markdown link.
_OLD_NOTEBOOK_FRAME = re.compile(
    r"\[?([/~]\S{1,1000}\.py|<ipython-input-[\w-]{1,40}>)(?:\]\(\S{1,200}\))? in "
    r"(?:(\w{1,200})\(|<(?:module|cell line))"
)
_GROUP_RULE = re.compile(r"\+(?:-\+)?-{8,}(?: (\d+|\.\.\.) -+)?$")
_NPU_CODE = re.compile(r"RankID:-?\d+\) ERR0")  # It has a log level, inside torch_npu's message.
_PROSE = re.compile(
    r"\b(?:I|I'm|I've|[Mm]y|[Tt]hanks|[Tt]hank you|[Aa]nyone|[Aa]ny ideas?|cc)\b|\?$|@\w|:$"
)


@dataclass
class Raised:
    """One exception as printed. `earlier` is the one before it in a chain."""

    line: LogLine
    intro: LogLine | None = None  # What its process printed just before.
    frames: list[Frame] = field(default_factory=list)
    exception: str = ""
    message: list[str] = field(default_factory=list)
    earlier: "Raised | None" = None
    link: str = ""  # "cause" or "context": what `earlier` is to this one.
    has_header: bool = True
    holds_another: bool = False  # Its message is another traceback.
    guessed: bool = False  # The paste ends before its class, which the last source line gave.
    last_line: int = 0


def chain_link(text: str) -> str:
    """How a line joins two exceptions of a chain, if it does: "cause" or "context"."""
    if text.startswith("The above exception was the direct cause"):
        return "cause"
    return "context" if text.startswith("During handling of the above exception") else ""


def _announces_traceback(message: list[str]) -> bool:
    said = [line.rstrip() for line in message[:30] if line.strip()]
    if not (said and said[0].endswith(":")):
        return False
    # A child may print warnings before its traceback.
    return len(said) == 1 or bool(re.search(r"(?i)subprocess|stderr|child|traceback", said[0]))


def parse_frame(text: str) -> Frame | None:
    """The frame that a line names, as Python or a notebook prints it."""
    if not (text.startswith(("File ", "Cell In")) or '.py", line ' in text):
        old = _OLD_NOTEBOOK_FRAME.match(text)
        return Frame(old[1], old[2] or "<module>") if old else None
    found = _FRAME.match(text) or _NOTEBOOK_FRAME.match(text)
    if found is None:
        return None
    function = (found[3] or "<module>").rpartition(".")[2]
    return Frame(found[1] or "<cell>", function, int(found[2]) if found[2] else None)


class _Stream:
    """The traceback that one logging call of one process is printing."""

    def __init__(self, raised: Raised) -> None:
        self.raised = raised
        self.box: RichBox | None = None
        self.link = ""  # Announced for the next traceback.
        self.ended = False
        self._frame_indent = 0
        self._margin = 0
        self._prefixes = 0
        self._since_frame = 0
        self._paragraphs = 1

    def add_frame(self, frame: Frame, margin: int) -> None:
        self.raised.frames.append(frame)
        del self.raised.frames[1:-_MOST_FRAMES]
        self._frame_indent, self._since_frame = margin, 0

    def add_text(self, line: LogLine) -> bool:
        """Whether the line belongs to this traceback."""
        if self.ended:
            return False
        if self.raised.exception:
            return self._continue_message(line)
        text = line.text.strip()
        if self.box and self.box.add(text):
            self.raised.frames = self.box.frames
        elif text.strip("^~ ") and not self._start_message(line):
            self._since_frame += 1
            if self.raised.frames and (self._since_frame == 1 or text.startswith("-")):
                source = re.sub(r"^-{1,6}> \d+ +", "", text)[:200]
                self.raised.frames[-1] = replace(self.raised.frames[-1], source=source)
            # The call stack that follows a logging error has no exception.
            self.ended = self._since_frame > 50 or text.startswith("Message: ")
        return True

    def _start_message(self, line: LogLine) -> bool:
        text = line.text.lstrip() if self.box else line.text.strip()
        found = ERROR.match(text)
        if found is None:
            return False
        module, name = found.groups()
        if self.raised.frames and not self.box:
            # Source lines are indented, unless a paste lost that. Then the first has its place.
            bare_word = not (module or found.end() < len(text) or ERROR_NAME.search(name))
            is_source = indent(line.text) > self._frame_indent + bool(self._since_frame)
            if is_source or (bare_word and not self._since_frame):
                return False
        if name == "Error" and not module and self._since_frame > 2:  # Any program's word.
            return False
        if not (ERROR_NAME.search(name) or self._is_unusual_class(module, name, line)):
            return False
        self.raised.exception, self.raised.message = name, [text[found.end() :]]
        self._margin, self._prefixes = indent(line.text), line.prefixes
        self.ended = ":" not in found[0]  # It has no message.
        if self.box:
            self.box.last_row = text
        return True

    def _is_unusual_class(self, module: str, name: str, line: LogLine) -> bool:
        if not self.raised.frames:
            return False
        source = re.findall(r"\w+", self.raised.frames[-1].source or "")
        if name.endswith("Warning") or (name in source[1:] and (module or "raise" in source)):
            return True
        if split_error(line.text.strip()):
            return True
        if not self.raised.has_header or begins_other_output(line.text.strip()):
            return False
        if name in ("error", "gaierror", "herror", "timeout"):
            return bool(module)
        return name[0].isupper() and not name.isupper() and (bool(module) or self._since_frame < 2)

    def _continue_message(self, line: LogLine) -> bool:
        line = line._replace(text=line.text[min(self._margin, indent(line.text)) :])
        message, text = self.raised.message, line.text.strip()
        if self.box and self.box.wraps_onto(line.text):
            message[-1] += self.box.joint() + line.text
        elif len(message) >= _MOST_MESSAGE_LINES or self._ends_message(line, text):
            self.ended = True
            return False
        else:
            message.append(line.text if self.box else line.text.rstrip())
        if self.box:
            self.box.last_row = line.text
        return True

    def _ends_message(self, line: LogLine, text: str) -> bool:
        if not text:
            return False
        if _NPU_CODE.search(text):
            return False
        if begins_other_output(text):
            return True
        if line.prefixes > self._prefixes and line.number != self.raised.last_line:
            return True  # A timestamp that the error's own line lacks begins another record.
        if text.startswith(f"{self.raised.exception}: {self.raised.message[0][:12]}"):
            return True  # Another process's copy.
        if line.place:
            return line.level != self.raised.line.level
        if line.level and line.number != self.raised.last_line:
            return True
        message = self.raised.message
        if not any(message) or indent(line.text) > 0:
            return False
        source = self.raised.frames[-1].source if self.raised.frames else None
        is_interpreters = self.raised.exception in _ONE_LINE and "raise" not in (source or "")
        if message[-1].strip():
            # The rest of a line that a terminal wrapped starts in the middle of a sentence.
            return bool(
                is_interpreters and source and re.match(r"[A-Z][a-z]* |[\[\u4e00-\u9fff]", text)
            )
        if is_interpreters:
            return True
        self._paragraphs += 1
        return self._paragraphs > _MOST_PARAGRAPHS or bool(_PROSE.search(text))


class Tracebacks:
    """Collects tracebacks. Feed it a log's lines in order; `found` then holds each exception."""

    def __init__(self) -> None:
        self._all: list[Raised] = []
        self._streams: dict[tuple[str, str], _Stream] = {}
        self._previous: dict[str, LogLine] = {}
        self._newest: tuple[str, str] = ("", "")
        self._last_taken = -_PATIENCE

    @property
    def found(self) -> list[Raised]:
        """The exceptions printed so far."""
        for raised in self._all:
            source = raised.frames[-1].source if raised.frames and not raised.exception else None
            if source and (found := re.match(r"assert\b|raise (?:\w+\.)*([A-Z]\w+)", source)):
                words = re.fullmatch(r"""\((["'])([^"'\\]*)\1\)""", source[found.end() :])
                raised.exception = found[1] or "AssertionError"
                raised.message = [words[2] if words else ""]
                raised.guessed = True
        return [raised for raised in self._all if raised.exception]

    @property
    def cut_off(self) -> list[Raised]:
        """The tracebacks that end before their error."""
        return [r for r in self._all if r.frames and not r.exception]

    def is_waiting(self, number: int) -> bool:
        """Whether line `number` could still continue a traceback."""
        return number - self._last_taken < _PATIENCE

    def feed(self, line: LogLine) -> bool:
        """Whether the line was part of a traceback."""
        key = (line.process, line.place)
        stream = self._streams.get(key)
        if stream and line.number - stream.raised.last_line > _PATIENCE:
            stream = None
        if line.text.startswith("│") and not (stream and stream.box):  # A panel around plain text.
            line = line._replace(text=line.text[2:].rstrip("│ "))
        taken = self._take(line, key, stream)
        if taken:
            self._streams[key].raised.last_line = self._last_taken = line.number
        elif line.place and (bare := self._streams.get((line.process, ""))):
            bare.ended = bare.ended or bool(bare.raised.exception)
        if line.text.strip():
            self._previous[line.process] = line
        return taken

    def _take(self, line: LogLine, key: tuple[str, str], stream: _Stream | None) -> bool:
        text = line.text.strip()
        if TRACEBACK_HEADER in text and not text.partition(TRACEBACK_HEADER)[2].strip(":─╮-+ "):
            opened = self._open(line, key, stream)
            opened.box = RichBox(len(text)) if text.endswith("╮") else None
            return True
        if frame := parse_frame(text):
            if stream is None or stream.raised.exception or stream.ended:
                stream = self._adopt(line, key) or self._open(line, key, stream, has_header=False)
            stream.add_frame(frame, indent(line.text))
            return True
        if stream is None:
            return False
        if link := chain_link(text):
            stream.link, stream.ended = link, True
            return True
        if rule := _GROUP_RULE.match(text):
            stream.ended = True
            if rule[1]:  # A member that was never raised has no header of its own.
                self._open(line, key, stream).raised.intro = stream.raised.intro
            return True
        return stream.add_text(line)

    def _adopt(self, line: LogLine, key: tuple[str, str]) -> _Stream | None:
        """Most loggers put their prefix on a record's first line alone."""
        stream = self._streams.get(self._newest)
        if stream is None or stream.raised.frames or stream.raised.exception:
            return None
        if line.number - stream.raised.last_line > 2:
            return None
        self._streams[key] = self._streams.pop(self._newest)
        return stream

    def _open(
        self, line: LogLine, key: tuple[str, str], before: _Stream | None, has_header: bool = True
    ) -> _Stream:
        intro = self._previous.get(line.process)
        if intro and line.number - intro.number > 20:
            intro = None
        raised = Raised(line, intro, has_header=has_header)
        if before and before.link and before.raised.exception:
            raised.earlier, raised.link = before.raised, before.link
            raised.intro = before.raised.intro
        elif before and not before.ended:
            before.raised.holds_another = _announces_traceback(before.raised.message)
            if before.raised.holds_another or not (before.raised.exception or before.raised.frames):
                raised.intro = before.raised.intro
        self._all.append(raised)
        self._streams[key], self._newest = _Stream(raised), key
        return self._streams[key]
