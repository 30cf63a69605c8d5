"""Reading the agent's stream. The command shares a sandbox with it, so none of it is trusted."""

import codecs
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from envsnap.failure.stacks import parse_faulthandler
from envsnap.model.failure import Stack
from envsnap.model.record import Record
from envsnap.model.run import Ending, Request
from envsnap.portable.agent_stream import MARK
from envsnap.replay.runtimes.interface import Ended
from envsnap.supervise.log import BoundedLog
from envsnap.supervise.stacks import role_from
from envsnap.text import one_line, signal_name

_EVENT_BYTES = 2**21
_STACKS_CHARACTERS = 2**22
_MOST_STACKS = 256
_MOST_REQUESTS = 10_000
_ANSWER_CHARACTERS = 4096
_CHECK_CHARACTERS = 2**14
_KILLED = 137

_Status = Annotated[int, Meta(ge=-64, le=255)]  # Negative after a signal.
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class _Event(Struct, tag_field="event"):
    pass


class _Started(_Event, tag="started"):
    pass


class _Ready(_Event, tag="ready"):
    pass


class _Problem(_Event, tag="problem"):
    text: str


class _CheckOutput(_Event, tag="check-output"):
    text: str


class _Check(_Event, tag="check"):
    status: _Status


class _Request(_Event, tag="request"):
    index: Annotated[int, Meta(ge=0, lt=_MOST_REQUESTS)]
    status: Annotated[int, Meta(ge=100, le=999)] | None
    answer: str | None
    in_flight: bool
    start_seconds: _Seconds
    seconds: _Seconds | None  # None while it waits.


class _Stack(_Event, tag="stack"):
    pid: Annotated[int, Meta(ge=1, le=2**31)]
    argv: Annotated[list[str], Meta(max_length=64)]
    stopped: bool
    text: str


class _End(_Event, tag="ended"):
    ending: Literal["exited", "stopped", "stalled", "timeout", "interrupted"]
    status: _Status | None
    oom_killed: bool
    seconds: _Seconds


_DECODER = msgspec.json.Decoder(
    _Started | _Ready | _Problem | _CheckOutput | _Check | _Request | _Stack | _End
)


class RunResult(Record, frozen=True):
    """With a `problem`, the run says nothing about the bug."""

    log: bytes = b""
    dropped_bytes: int = 0
    exit_code: int | None = None
    signal: str | None = None
    ending: Ending = "unknown"
    became_ready: bool = False
    stacks: tuple[Stack, ...] = ()
    requests: tuple[Request, ...] = ()  # Those that were sent.
    check_exit_code: int | None = None
    check_output: str = ""
    oom_killed: bool = False
    started: bool = False
    problem: str | None = None
    duration_seconds: float | None = None
    image_digest: str | None = None


class Transcript:
    """Takes the stream in pieces of any size. `requests` are the job's, which it fills in."""

    def __init__(self, on_output: Callable[[str], None], requests: Sequence[Request] = ()) -> None:
        self._on_output = on_output
        self._asked = requests
        self._text = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._log = BoundedLog()
        self._partial: bytearray | None = None  # The event that is being read.
        self._facts = RunResult()
        self._requests: dict[int, Request] = {}
        self._stacks: list[Stack] = []
        self._stack_characters = 0
        self._end: _End | None = None

    def feed(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            if self._partial is None:
                mark = data.find(MARK, at)
                self._output(data[at:] if mark < 0 else data[at:mark])
                if mark < 0:
                    return
                self._partial, at = bytearray(), mark + 1
                continue
            end = data.find(b"\n", at)
            if len(self._partial) <= _EVENT_BYTES:
                self._partial += data[at:] if end < 0 else data[at:end]
            if end < 0:
                return
            line, self._partial, at = self._partial, None, end + 1
            self._event(line)

    def _output(self, data: bytes) -> None:
        if data and not self._end:
            self._log.write(data)
            self._on_output(self._text.decode(data))

    def _event(self, line: bytearray) -> None:
        if self._end or len(line) > _EVENT_BYTES:
            return
        try:
            event = _DECODER.decode(line)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return
        match event:
            case _Started() if not self._facts.started:
                self._log = BoundedLog()  # Until now, and after the end, only the engine speaks.
                self._facts = replace(self._facts, started=True)
            case _Ready():
                self._facts = replace(self._facts, became_ready=True)
            case _Problem():
                self._facts = replace(self._facts, problem=one_line(event.text, 400))
            case _CheckOutput():
                self._facts = replace(self._facts, check_output=event.text[-_CHECK_CHARACTERS:])
                self._on_output(self._facts.check_output)
            case _Check():
                self._facts = replace(self._facts, check_exit_code=_as_shell(event.status))
            case _Request():
                self._request(event)
            case _Stack():
                self._stack(event)
            case _End():
                self._end = event

    def _request(self, event: _Request) -> None:
        known = event.index < len(self._asked)
        self._requests[event.index] = replace(
            self._asked[event.index] if known else Request("", ""),
            status=event.status,
            answer=event.answer and event.answer[:_ANSWER_CHARACTERS],
            duration_seconds=event.seconds,
            start_seconds=event.start_seconds,
            in_flight=event.in_flight,
        )

    def _stack(self, event: _Stack) -> None:
        self._stack_characters += len(event.text)
        if len(self._stacks) >= _MOST_STACKS or self._stack_characters > _STACKS_CHARACTERS:
            return
        threads = parse_faulthandler(event.text)
        role, rank = role_from([one_line(word) for word in event.argv], {}, not self._stacks)
        why = None if threads else "its Python ignores PYTHONPATH, and so cannot be asked"
        state = "stopped" if event.stopped else None
        self._stacks.append(Stack(event.pid, role, rank, state, threads, why))

    def result(self, ended: Ended) -> RunResult:
        facts = replace(
            self._facts,
            log=self._log.value(),
            dropped_bytes=self._log.dropped_bytes,
            stacks=tuple(self._stacks),
            requests=tuple(self._requests[index] for index in sorted(self._requests)),
            problem=ended.problem or self._facts.problem,
            oom_killed=ended.oom_killed,
            image_digest=ended.image_digest,
        )
        if end := self._end:
            status = end.status
            return replace(
                facts,
                ending=end.ending,
                exit_code=None if status is None else _as_shell(status),
                signal=signal_name(-status) if status and status < 0 else None,
                oom_killed=ended.oom_killed or end.oom_killed,
                duration_seconds=end.seconds,
            )
        if ended.timed_out:
            return replace(facts, ending="timeout")
        if ended.oom_killed and facts.started:
            return replace(facts, ending="exited", exit_code=_KILLED, signal="SIGKILL")
        return replace(facts, problem=facts.problem or _broke(facts, ended))


def _as_shell(status: int) -> int:
    return 128 - status if status < 0 else status


def _broke(facts: RunResult, ended: Ended) -> str:
    if ended.exit_code == _KILLED:
        return "the whole sandbox was killed, from outside or for lack of memory"
    if facts.started:
        return f"the sandbox ended (status {ended.exit_code}) before the command did"
    said = one_line(facts.log[-400:].decode(errors="replace"), 400)
    return f"the sandbox did not start (status {ended.exit_code})" + (f": {said}" if said else "")
