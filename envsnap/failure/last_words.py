"""Single lines that a library, the loader or a shell prints as a process ends."""

import re
from functools import cache
from typing import NamedTuple

from envsnap.failure.ranking import Rank
from envsnap.model.failure import FailureKind

# The words that shells and faulthandler use for fatal signals.
SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


class LastWords(NamedTuple):
    """What one line says of how a process ended."""

    message: str
    signal: str | None  # None: the process exits with a status.
    rank: Rank

    @property
    def kind(self) -> FailureKind:
        """The kind of failure that it tells of."""
        return "signal" if self.signal else "exit"


_SHELL = r"\S{1,200}: (?:line \d+: )?"
_PROGRAM = r"(?:vllm|sglang|python[\d.]{0,5})"
_PYTHON = r"(?:\S{0,300}/)?python[\d.]{0,5}"
_TIME_LIMIT = r".{0,80}\*\*\* (\w+ \S+ ON \S+ CANCELLED AT \S+ DUE TO TIME LIMIT) \*\*\*"
# A plain sign, the pattern of the whole line with the message as its group, the signal, the rank.
_FORMS = (
    ("LLVM ERROR", r"(LLVM ERROR.*)", "SIGABRT", Rank.SPECIFIC),
    ("FIPS SELFTEST FAILURE", r"(.*FATAL FIPS SELFTEST FAILURE)", "SIGABRT", Rank.SPECIFIC),
    # glibc's assert. A kernel's closes with a backtick, and Python then raises an error.
    ("' failed.", r"(?:.*: )?(Assertion `.*' failed\.)", "SIGABRT", Rank.SPECIFIC),
    ("], thread: [", r".*\], thread: \[[\d,]+\] (Assertion `.*` failed\.)", None, Rank.NOTICE),
    ("Memory access fault by GPU", r"(Memory access fault by GPU.*)", "SIGABRT", Rank.SPECIFIC),
    ("aborting with error", r":0:roc.* aborting with error ?: ?(.*)", "SIGABRT", Rank.SPECIFIC),
    ("Could not load library", r"(Could not load library libcudnn.*)", "SIGABRT", Rank.NOTICE),
    # Which of glibc's checks notices a damaged heap is chance, so a stack says more.
    ("(): ", r"((?:free|malloc|realloc|munmap_chunk)\(\): [a-z].*)", "SIGABRT", Rank.NOTICE),
    ("double free or corruption", r"(double free or corruption \(.*)", "SIGABRT", Rank.NOTICE),
    ("corrupted ", r"(corrupted (?:size vs|double-linked|top size).*)", "SIGABRT", Rank.NOTICE),
    ("symbol lookup error", r"\S{1,300}: (symbol lookup error: .*)", None, Rank.NOTICE),
    ("while loading shared", r"\S{1,300}: (error while loading shared lib.*)", None, Rank.NOTICE),
    ("libgomp: ", r"(libgomp: (?:Thread creation failed|Out of memory).*)", None, Rank.NOTICE),
    ("OMP: Error", r"(OMP: Error #.*)", "SIGABRT", Rank.NOTICE),
    ("mkl-service", r"Error: (mkl-service .* is incompatible .*)", None, Rank.NOTICE),
    ("Failed: Cuda error", r"(Failed: Cuda error .*)", None, Rank.NOTICE),
    # The kernels of FlashAttention and NVSHMEM print this, and exit.
    ("CUDA error (", r"(CUDA error \(\S{1,300}:\d+\): .*)", None, Rank.NOTICE),
    ("] cuda failed with", r"\[\S{1,300}:\d+\] (cuda failed with .*)", None, Rank.NOTICE),
    ("response from daemon", r"(?:docker: )?(Error response from daemon: .*)", None, Rank.USAGE),
    # The command never started. Other programs are often missed without harm.
    ("command not found", rf"({_SHELL}{_PROGRAM}: command not found)", None, Rank.USAGE),
    ("command not found", rf"(zsh: command not found: {_PROGRAM})", None, Rank.USAGE),
    ("bad interpreter", rf"({_SHELL}\S*/{_PROGRAM}: \S+: bad interpreter.*)", None, Rank.USAGE),
    ("xec format error", r"(exec .{1,300}: [Ee]xec format error)", None, Rank.USAGE),
    (": No module named", rf"({_PYTHON}: No module named .*)", None, Rank.USAGE),
    ("while finding module", rf"({_PYTHON}: Error while finding module .*)", None, Rank.USAGE),
    (": can't open file", rf"({_PYTHON}: can't open file .*)", None, Rank.USAGE),
    # An install that could not begin.
    ("Could not find a", r"(Could not find a version that satisfies .*)", None, Rank.USAGE),
    ("No matching dist", r"(No matching distribution found for .*)", None, Rank.USAGE),
    ("a different Python", r"(Package '\S+' requires a different Python: .*)", None, Rank.USAGE),
    ("Error", r"(Could not install packages due to an .*)", None, Rank.USAGE),
    ("Cannot install", r"(Cannot install .* conflicting dependencies\.)", None, Rank.USAGE),
    ("not a supported wheel", r"(\S+ is not a supported wheel on this .*)", None, Rank.USAGE),
    ("Could not open req", r"(Could not open requirements file: .*)", None, Rank.USAGE),
    ("not a valid", r"(\S+ is not a valid (?:editable req|wheel filename).*)", None, Rank.USAGE),
    ("DO NOT MATCH THE", r"(THESE PACKAGES DO NOT MATCH THE HASHES.*)", None, Rank.USAGE),
    ("× ", r"× ((?:No solution found|Failed to (?:resolve|download|fetch)) .*)", None, Rank.USAGE),
    # A build that gave up.
    ("build stopped", r"(ninja: build stopped: .*)", None, Rank.BUILD),
    ("Error", r"(g?make(?:\[\d+\])?: \*\*\* .* Error \d+)", None, Rank.BUILD),
    ("Error", r"(CMake Error at \S+ \(\w+\):)", None, Rank.BUILD),
    ("Failed building", r"(Failed building (?:wheel|editable) for \S+)", None, Rank.BUILD),
    ("Failed to build", r"(?:× )?(Failed to build (?:installable|`).*)", None, Rank.BUILD),
    ("error: ", r"(error: (?:subprocess-exited|metadata-generation)-\S+)", None, Rank.BUILD),
    ("failed to solve", r"((?:failed to build: )?failed to solve: .*)", None, Rank.BUILD),
    ("did not complete", r"#\d+ ERROR: (process .* did not complete .*)", None, Rank.BUILD),
    ("=> ERROR [", r"=> ERROR (\[.*?\] RUN .*?)(?: +[\d.]+s)?", None, Rank.MENTIONED),
    ("FAILED: ", r"(FAILED: (?:\[code=\d+\] )?\S+\.o)", None, Rank.MENTIONED),
    ("non-zero code", r"(The command '.*' returned a non-zero code: \d+)", None, Rank.BUILD),
    ("DUE TO TIME LIMIT", _TIME_LIMIT, None, Rank.INTERRUPT),
)  # fmt: skip
SIGNS = (
    *SIGNALS,
    "(core dumped)",
    "segmentation fault",
    "Main process exited",
    *(sign for sign, *_, rank in _FORMS if rank <= Rank.NOTICE),
)
ENDING_SIGNS = tuple(sign for sign, *_, rank in _FORMS if rank > Rank.NOTICE)
_NAMES = "|".join(SIGNALS)
JOB = r"(?:\S{1,200}: line \d+: +\d+ +|\[\d+\][+ -]{1,8}(?:\d+ +)?|srun: error: .{1,80}: )"
_NOTICE = re.compile(rf"{JOB}({_NAMES})\b|({_NAMES})(?: +\(core dumped\).*|: \d+)?$")
_OTHER_NOTICE = re.compile(
    r"(?:\[\d+\][+ -]{1,8}\d+ +|zsh: )(segmentation fault|abort|bus error|illegal hardware)"
    r"|\S{1,200}: Main process exited, code=(?:killed|dumped), status=\d+/(SEGV|ABRT|BUS|ILL)"
)
_ZSH_SIGNALS = {"s": "SIGSEGV", "a": "SIGABRT", "b": "SIGBUS", "i": "SIGILL"}


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join(pattern for _, pattern, *_ in _FORMS))


def last_words(text: str) -> LastWords | None:
    """What a line, less its prefixes, says of how a process ended."""
    found = _pattern().fullmatch(text[:1000])
    if found is None or found.lastindex is None:
        return None
    *_, signal, rank = _FORMS[found.lastindex - 1]
    return LastWords(found[found.lastindex], signal, rank)


def noticed_signal(text: str) -> str | None:
    """The signal that a shell, Slurm or systemd says a process died of."""
    if found := _NOTICE.match(text):
        return SIGNALS[found[1] or found[2]]
    if found := _OTHER_NOTICE.match(text):
        return _ZSH_SIGNALS[found[1][0]] if found[1] else f"SIG{found[2]}"
    return None


def describe_signal(signal: str) -> str:
    """A signal in a shell's words: "Segmentation fault"."""
    return next((words for words, name in SIGNALS.items() if name == signal), f"Ended by {signal}")
