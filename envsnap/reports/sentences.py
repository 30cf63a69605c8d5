"""A reporter's sentences: whether each tells of what works or what fails, and what it counts for.

A report names several versions, GPUs and models. Each mention is a vote for being the one that
failed, and only a clear winner is believed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

_NOT = r"(?:\bnot|n['’]t|\bnever|\bno|\bcannot|\bstopped)\b"
_TROUBLE = r"fail|\w*error|\w*exception|crash|hang(?:s|ing)?\b|bug|break|broke|oom|issue|problem"
_FAULTY = r"regress|wrong|incorrect|slow|worse|bad\b|corrupt|garb[al]|gibberish|stuck|abnormal"
CURE = (
    r"fixed\b(?! at)|fix(?:es)? (?:it|th)|(?:re)?solve[sd]?\b|workaround|disappear|eliminat|recover"
    r"|(?:goes|went) away|is gone"
)
_FINE = (
    r"(?:work(?:s|ed|ing| well| fine)|(?<=ed to )work|fine|ok(?:ay)?|good|normally|passes)\b"
    r"(?!.?tun| dir)|succe|(?:is|was|are|runs?) (?:stable|normal)|^normal"
)
# The first that matches says whether something works.
_VERDICTS = (
    (rf"{_NOT}(?: \w+){{0,2}} (?:work|normal|{_FINE}|{CURE})|不正常|❌", False),
    (
        rf"(?:{_NOT}|without)(?: \w+){{0,2}} (?:{_TROUBLE}|occur|happen|appear)|[无没][此有]?问题",
        True,
    ),
    (rf"\b(?:{CURE})", True),
    (rf"\b(?:{_TROUBLE}|{_FAULTY})|{_NOT}|报错|失败|问题", False),
    (rf"\b(?:{_FINE})|正常|✅", True),
)
_SENTENCE_END = re.compile(r"(?i)[.;!?] |[。；但]|\b(?:but|whereas|while|however)\b")
_FIELD = re.compile(r"\W*[\w /-]{2,30}\W{0,3}[:：|].{1,100}")
_ASIDE = re.compile(r"(?i)\b(?:also|too|since|as well|related|e\.g|such as|for example)\b")
# What follows is the yardstick, and not the subject.
_COMPARED = re.compile(r"(?i)compared|than |相比")
# A report's sentences are gone through once for each flag, model and package.
_MOST_SENTENCES, _MOST_CHARACTERS = 400, 2**15


class Clause(NamedTuple):
    """A sentence, or a part of one that tells both of what works and of what fails."""

    text: str
    lead: str = ""  # The sentence's earlier parts.
    in_title: bool = False

    @property
    def works(self) -> bool | None:
        """Whether it says that something works, that it fails, or neither."""
        return _verdict(self.text[:500])

    @property
    def subject(self) -> str:
        """Its text, less what the subject is only compared with."""
        return _COMPARED.split(self.text)[0]

    @property
    def votes(self) -> int:
        """How much speaks for what it names being what failed."""
        if self.works:
            return 0
        if _ASIDE.search(self.text):
            return 8 if self.in_title else 1
        if self.in_title or _FIELD.fullmatch(self.text) or len(self.text.split()) < 4:
            return 24 if self.in_title else 16
        return 8 if self.works is False else 3


@lru_cache(2**14)
def _verdict(text: str) -> bool | None:
    text = re.sub(r"\([^()\d]{20,}\)", "", text)  # An aside is about something else.
    return next((said for words, said in _VERDICTS if re.search(words, text, re.I)), None)


def _sentences(prose: Sequence[str], about: re.Pattern[str] | None) -> Iterator[Clause]:
    room = _MOST_CHARACTERS
    for number, line in enumerate(line[:2000] for line in prose[:400]):
        if room > 0 and (about is None or about.search(line)):
            room -= len(line)
            for text in _SENTENCE_END.split(re.sub(r"~~.+?~~", "", line)):
                yield Clause(text, in_title=number == 0 and line.startswith("["))


def clauses(prose: Sequence[str], about: re.Pattern[str] | None = None) -> Iterator[Clause]:
    """The clauses of the lines in which `about` is found."""
    for sentence in islice(_sentences(prose, about), _MOST_SENTENCES):
        parts = re.split(r", |，| and ", sentence.text)[:20]
        if not (parts[1:] and {True, False} <= {Clause(part).works for part in parts}):
            parts = [sentence.text]
        for at, part in enumerate(parts):
            yield Clause(part, " ".join(parts[:at]), sentence.in_title)


def elected(votes: Counter[str]) -> str | None:
    """The one with the most votes, unless another has as many."""
    best = [*(+votes).most_common(2), ("", 0)]
    return best[0][0] if best[1:] and best[0][1] > best[1][1] else None
