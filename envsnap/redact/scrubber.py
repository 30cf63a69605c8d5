"""The two passes: learn what is private from every text, then find it in each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from envsnap.redact.addresses import find_addresses, find_mail_addresses, pinned_versions
from envsnap.redact.batch import TextBatch
from envsnap.redact.commands import basic_password, find_assigned, find_in_commands
from envsnap.redact.exposure import is_exposed
from envsnap.redact.hosts import find_hosts, owner_of
from envsnap.redact.identity import Identity
from envsnap.redact.known import KnownSecrets, spellings
from envsnap.redact.labels import find_labelled, labelled
from envsnap.redact.named import find_in_kubernetes_secrets, find_named
from envsnap.redact.names import KnownNames
from envsnap.redact.nearby import find_nearby, find_password_like, find_unexplained
from envsnap.redact.placeholders import OWN_USER, PREFIX, SECRET, Numbering
from envsnap.redact.prompts import find_prompts
from envsnap.redact.python import find_in_python, find_in_quoted_python
from envsnap.redact.search import REFERENCE, SearchText, Span
from envsnap.redact.tokens import find_private_keys, tokens_in
from envsnap.redact.urls import find_in_urls
from envsnap.redact.users import find_users

_CHOSEN = "chosen text"


class Scrubber:
    """Runs the finders, remembers what they found, and numbers the placeholders."""

    def __init__(
        self,
        identity: Identity | None,
        environ: Mapping[str, str],
        also: Iterable[str],
        keep_prompts: bool,
    ) -> None:
        self.secrets = KnownSecrets()
        self.names = KnownNames(identity)
        self.vocabulary: set[str] = set()  # Names of packages and models, and their words.
        self.modules: set[str] = set()  # What the scripts import. Such a folder is no user's.
        self.versions: set[str] = set()
        self.secret_kinds: set[str] = set()
        self._also = [text for text in also if text.strip()]
        self.not_found = dict.fromkeys(self._also)
        for text in self._also:
            self.secrets.add(text, _CHOSEN)
        self._environ = environ
        self._keep_prompts = keep_prompts
        self._numbering = Numbering()
        self._removed: dict[tuple[str, str], str] = {}

    def learn(self, batch: TextBatch) -> None:
        """Marks what a text gives away by itself, and remembers it for all the others."""
        source = batch.source
        if source.has(PREFIX.lower()):
            self._numbering.reserve(source.text)
            if OWN_USER in source.text:
                self.names.reserve_own()
        for token, kind in tokens_in(source):
            self.secrets.add(token, kind)
        spans = [*find_private_keys(source), *find_in_urls(batch.data)]
        if source.style != "names":
            spans += self._secrets(batch, spans)
            spans += self._private_names(batch.data, spans)
            self.versions.update(pinned_versions(source))
        for span in spans:
            if span.type == SECRET:
                self.secrets.add(span.value, span.kind)
                self.secrets.add(basic_password(span.value) or "", "password")
        batch.spans += self.names.learn(spans, source)

    def learn_labels(self, variables: Mapping[str, str]) -> None:
        """Remembers the hosts, users and accounts among the values of variables."""
        for name, value in variables.items():
            for span in labelled(name, value, 0, self.vocabulary):
                self.names.add(span.type, span.value, span.kind, "everywhere")

    def _secrets(self, batch: TextBatch, earlier: list[Span]) -> list[Span]:
        source, data = batch.source, batch.data
        spans = [*find_named(data), *find_in_commands(data), *find_in_quoted_python(data)]
        variables = {span.value for span in (*earlier, *spans) if span.type == REFERENCE}
        for name in sorted(variables & self._environ.keys()):
            self.secrets.add(self._environ[name], "secret variable")
        if batch.code:
            spans += find_in_python(batch.code, sorted(variables), self.vocabulary)
        elif source.style == "settings":
            spans += (*find_assigned(source, variables), *find_in_kubernetes_secrets(source))
        spans += (*find_nearby(data), *find_password_like(source))
        return [*spans, *(find_unexplained(source) if source.style in ("code", "settings") else ())]

    def _private_names(self, data: SearchText, earlier: list[Span]) -> Iterator[Span]:
        for mail in find_mail_addresses(data, earlier):
            owner = owner_of("mail." + mail.value.rpartition("@")[2])
            self.names.add("TEXT", owner, "organisation", "paths")
            yield mail
        yield from find_users(data, self.vocabulary | self.modules)
        yield from (*find_hosts(data, self.vocabulary), *find_labelled(data, self.vocabulary))

    def prepare(self, batches: Sequence[TextBatch]) -> None:
        """Ends the first pass."""
        self.secrets.prepare(self.vocabulary)
        self.names.prepare([batch.source for batch in batches], self.vocabulary)

    def rewritten(self, batch: TextBatch) -> list[str]:
        """The texts of a batch, less all that is private."""
        source = batch.source
        batch.spans += (*self._asked_for(source), *self.secrets.find(source))
        if source.style != "names":
            batch.spans += (*self.names.find(source), *find_addresses(source, self.versions))
        if source.style == "output" and not self._keep_prompts:
            batch.spans += find_prompts(source)
        return batch.rewritten(partial(self._write, source))

    def take_counts(self) -> Counter[str]:
        """How many different values of each kind were removed since the last call."""
        counts = Counter(self._removed.values())
        self._removed.clear()
        return counts

    def _asked_for(self, source: SearchText) -> Iterator[Span]:
        for text in self._also:
            for form in sorted(spellings(text)):
                for found in re.finditer(re.escape(form), source.text, re.IGNORECASE):
                    self.not_found.pop(text, None)
                    yield Span(*found.span(), _CHOSEN, "TEXT", text)

    def _write(self, source: SearchText, span: Span) -> str:
        span = self.names.canonical(span)
        value = span.kind if span.kind == "private key" else span.value  # One key, many lines.
        self._removed.setdefault((span.type, value), span.kind)
        if span.type == SECRET and span.kind not in self.secret_kinds and is_exposed(source, span):
            self.secret_kinds.add(span.kind)
        if "{}" not in span.form:
            return span.form
        return span.form.replace("{}", self._numbering.of(span.type, value))
