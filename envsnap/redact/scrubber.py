"""The two passes: learn what is private from every sheet, then find it in each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from envsnap.redact.addresses import find_addresses, find_mail_addresses, pinned_versions
from envsnap.redact.commands import basic_password, find_in_commands
from envsnap.redact.identity import Identity
from envsnap.redact.known import KnownSecrets, spellings
from envsnap.redact.named import find_named
from envsnap.redact.nearby import find_nearby
from envsnap.redact.page import Page, Span
from envsnap.redact.people import People
from envsnap.redact.placeholders import OWN_USER, PREFIX, SECRET, Numbering
from envsnap.redact.prompts import find_prompts
from envsnap.redact.shapes import find_private_keys, find_tokens
from envsnap.redact.sheet import Sheet
from envsnap.redact.urls import find_in_urls

_CHOSEN = "chosen text"


class Scrubber:
    def __init__(self, identity: Identity | None, also: Iterable[str], keep_prompts: bool) -> None:
        self.known = KnownSecrets()
        self.people = People(identity)
        self.numbering = Numbering()
        self.vocabulary: set[str] = set()  # Names of packages and models, and their words.
        self.versions: set[str] = set()
        self.secret_kinds: set[str] = set()
        self._also = [text for text in also if text.strip()]
        self.not_found = dict.fromkeys(self._also)
        for text in self._also:
            self.known.add(text, _CHOSEN)
        self._keep_prompts = keep_prompts
        self._removed: dict[tuple[str, str], str] = {}

    def learn_secrets(self, page: Page) -> list[Span]:
        spans = [*find_tokens(page), *find_private_keys(page), *find_in_urls(page)]
        if page.style != "names":
            spans += (*find_named(page), *find_in_commands(page), *find_nearby(page))
        for span in spans:
            if span.type == SECRET:
                self.known.add(span.value, span.kind)
                self.known.add(basic_password(span.value) or "", "password")
        return spans

    def learn(self, sheet: Sheet) -> None:
        page = sheet.page
        if PREFIX in page.text:
            self.numbering.reserve(page.text)
            if OWN_USER in page.text:
                self.people.reserve_own()
        sheet.spans += self.learn_secrets(page)
        if page.style != "names":
            self.people.learn(page)
            self.versions.update(pinned_versions(page))

    def prepare(self, sheets: Sequence[Sheet]) -> None:
        self.known.prepare(self.vocabulary)
        self.people.prepare([sheet.page for sheet in sheets], self.vocabulary)

    def rewritten(self, sheet: Sheet) -> list[str]:
        page = sheet.page
        if page.style != "names":
            sheet.spans += tuple(find_mail_addresses(page, sheet.spans))
        sheet.spans += (*self._asked_for(page), *self.known.find(page))
        if page.style != "names":
            sheet.spans += (*self.people.find(page), *find_addresses(page, self.versions))
        if page.style == "output" and not self._keep_prompts:
            sheet.spans += find_prompts(page)
        return sheet.rewritten(self._write)

    def take_counts(self) -> Counter[str]:
        """How many different values of each kind were removed since the last call."""
        counts = Counter(self._removed.values())
        self._removed.clear()
        return counts

    def _asked_for(self, page: Page) -> Iterator[Span]:
        for text in self._also:
            for form in sorted(spellings(text)):
                for found in re.finditer(re.escape(form), page.text, re.IGNORECASE):
                    self.not_found.pop(text, None)
                    yield Span(*found.span(), _CHOSEN, "TEXT", text)

    def _write(self, span: Span) -> str:
        value = span.kind if span.kind == "private key" else span.value  # One key, many lines.
        self._removed.setdefault((span.type, value), span.kind)
        if span.type == SECRET:
            self.secret_kinds.add(span.kind)
        if "{}" not in span.form:
            return span.form
        return span.form.replace("{}", self.numbering.of(span.type, value))
