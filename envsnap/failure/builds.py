"""What a compiler or a build tool said, for errors that give only an exit status."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from envsnap.failure.lines import LogLine
from envsnap.failure.ranking import PossibleCause, Rank

DIAGNOSTIC = re.compile(r"\b(?:error|fatal) {0,4}: |\bld: cannot |: (?:command )?not found$")
# Lines that only say that a step failed.
_NO_REASON = re.compile(
    r"error: (?:subprocess-exited|metadata-generation|legacy-install|command '.*failed|ld returned"
    r"|failed-wheel-build)|(?i:warning)\b.*error|not a git repository"
)
_BUILD = re.compile(r"cmake|ninja|\bmake\b")
_CMAKE_LINES = 6
_NEAR, _WHOLE_BUILD = 100, 5000  # Lines from a diagnostic to the error that it explains.


class Diagnostics:
    """Collects the lines in which a tool gives a reason. Feed it those in no traceback."""

    def __init__(self) -> None:
        self._said: list[LogLine] = []
        self._cmake_until = 0

    def is_waiting(self, number: int) -> bool:
        """Whether line `number` may hold the reason, which CMake puts below its heading."""
        return number <= self._cmake_until

    def feed(self, line: LogLine) -> None:
        """Read the next line."""
        text = line.text.strip()
        if self.is_waiting(line.number) and not text.startswith(("--", "Call Stack", "CMake ")):
            self._said[-1] = self._said[-1]._replace(text=f"{self._said[-1].text} {text}".strip())
        elif text.startswith("CMake Error"):
            self._said.append(line._replace(text=f"CMake error: {text.partition(': ')[2]}".strip()))
            self._cmake_until = line.number + _CMAKE_LINES
        elif self.is_waiting(line.number):
            self._cmake_until = 0
        elif DIAGNOSTIC.search(text) and not _NO_REASON.search(text[:1000]):
            self._said.append(line._replace(text=text))

    def explain(self, candidates: Sequence[PossibleCause]) -> None:
        """Put the first reason before the message of the first error that lacks one."""
        exited = [c for c in candidates if c.failure.exception == "CalledProcessError"]
        builds = [c for c in candidates if c.rank is Rank.BUILD]
        steps = [c for c in candidates if re.fullmatch(r"FAILED: .*\.o", c.failure.message)]
        for mute in (exited or builds or steps)[:1]:
            is_build = not exited or _BUILD.search(mute.failure.message[:300])
            reach = _WHOLE_BUILD if is_build else _NEAR
            # pip says that a build failed, and then quotes its output.
            last = mute.line + (0 if exited else reach)
            said = [line.text for line in self._said if mute.line - reach < line.number < last]
            if said:
                message = "\n".join((said[0][:1000], mute.failure.message))
                mute.failure = replace(mute.failure, message=message)
                mute.rank = Rank.NOTICE if exited else mute.rank


def with_compiler_output(candidates: list[PossibleCause]) -> list[PossibleCause]:
    """LLVM's last words are no abort where Triton goes on to raise, but the reason for that."""
    raised = [c for c in candidates if "PassManager::run failed" in c.failure.message[:300]]
    said = [c for c in candidates if raised and c.failure.message.startswith(("LLVM", "Assertion"))]
    for candidate in raised if said else ():
        first, _, rest = candidate.failure.message.partition("\n")
        message = f"{first}\n  {said[0].failure.message}\n{rest}".strip()
        candidate.failure = replace(candidate.failure, message=message)
    return [candidate for candidate in candidates if candidate not in said]
