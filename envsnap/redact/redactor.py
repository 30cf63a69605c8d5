"""Redacting a whole recording, or one text."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from msgspec.structs import replace

from envsnap.engines.command import parse_command
from envsnap.engines.risks import secrets as flag_secrets
from envsnap.model.snapshot import NodeRun, Recording, Snapshot
from envsnap.redact import members
from envsnap.redact.batch import TextBatch
from envsnap.redact.environment import assignments, secret_settings, secret_variables
from envsnap.redact.fields import SnapshotString, rebuilt, runs_of, strings_of
from envsnap.redact.identity import Identity
from envsnap.redact.placeholders import PLACEHOLDER
from envsnap.redact.scrubber import Scrubber
from envsnap.redact.search import WORD_END, Style
from envsnap.redact.words import is_stand_in
from envsnap.text import decoded

_FIELD_END = f"{WORD_END}\n{WORD_END}"
_ARGUMENT = "secret argument"
_COUNTS_TOKENS = r"[-_](?:max|min|num)[-_][\w-]{0,60}token\Z"


class Redactor:
    """Removes secrets, personal details and prompts. Equal values get equal placeholders.

    `secrets` are values known to be secret. `environ` is the command's whole environment, whose
    secrets are sought too, as are those in `private_texts`: the `.env` files and the like that
    the run loaded. `also` is further text to remove. `keep_prompts` is about logs: recorded
    requests are there by choice, and only lose their secrets and personal details.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        *,
        environ: Mapping[str, str] = MappingProxyType({}),
        private_texts: Iterable[str] = (),
        identity: Identity | None = None,
        also: Iterable[str] = (),
        keep_prompts: bool = False,
    ) -> None:
        self._scrubber = Scrubber(identity, environ, also, keep_prompts)
        self._environ = environ
        self._secrets = tuple(secrets)
        self._private_texts = tuple(private_texts)
        self._knows_surroundings = False

    @property
    def secret_kinds(self) -> tuple[str, ...]:
        """The kinds of the secrets removed so far, less examples and personal details."""
        return tuple(sorted(self._scrubber.secret_kinds))

    @property
    def not_found(self) -> tuple[str, ...]:
        """The texts of `also` that have not occurred."""
        return tuple(self._scrubber.not_found)

    def text(self, text: str) -> str:
        """`text`, redacted as a log is."""
        self._learn_surroundings()
        batch = _batch("output", text)
        self._scrubber.learn(batch)
        self._scrubber.prepare([batch])
        return self._scrubber.rewritten(batch)[0]

    def recording(self, recording: Recording) -> Recording:
        """Redacts every string and member. One that cannot be is left out, with the reason."""
        scrubber, runs = self._scrubber, runs_of(recording.snapshot)
        self._learn_facts(recording.snapshot)
        scrubber.modules.update(members.imported_modules(recording.members))
        self._learn_surroundings()
        commands = [self._command_batch(run, recording.members) for run in runs]
        strings = strings_of(recording)
        batches = {style: _string_batch(style, group) for style, group in strings.items()}
        for batch in batches.values():
            scrubber.learn(batch)
        files = self._learn_members(recording.members)
        scrubber.prepare([*commands, *batches.values(), *files.values()])

        argvs = [tuple(scrubber.rewritten(batch)) for batch in commands]
        texts: dict[SnapshotString, str] = {}
        for style, batch in batches.items():
            texts.update(zip(strings[style], scrubber.rewritten(batch), strict=True))
        chosen = {file.member for run in runs for file in run.files if file.binary}
        results = {
            name: self._redacted_member(name, content, files.get(name), name in chosen)
            for name, content in recording.members.items()
        }
        redacted = rebuilt(recording, texts, argvs, results)
        counts = Counter(redacted.snapshot.redactions) + scrubber.take_counts()
        snapshot = replace(redacted.snapshot, redactions=dict(sorted(counts.items())))
        return replace(redacted, snapshot=snapshot)

    def _learn_surroundings(self) -> None:
        """What is in no member, but tells the secrets and names that members may hold."""
        if self._knows_surroundings:
            return
        self._knows_surroundings = True
        scrubber = self._scrubber
        # Of an unrecorded variable, `secret_variables` alone judges what its name says.
        scrubber.learn(_batch("facts", _FIELD_END.join(self._environ.values())))
        scrubber.learn_labels(self._environ)
        for value in secret_variables(self._environ):
            scrubber.secrets.add(value, "secret variable")
        for text in self._private_texts:
            for style in ("settings", "code"):
                scrubber.learn(_batch(style, text))
            scrubber.learn_labels(dict(assignments(text)))
            for value in secret_settings(text):
                scrubber.secrets.add(value, "secret variable")
        for value in self._secrets:
            scrubber.secrets.add(value, "secret")

    def _learn_facts(self, snapshot: Snapshot) -> None:
        scrubber = self._scrubber
        names = [snapshot.engine.name or ""]
        for run in runs_of(snapshot):
            models = (
                run.engine.model,
                *(one.id for one in (run.usage.models if run.usage else ())),
            )
            # On the Hub, where a replay has to find them.
            names += (name for name in models if name and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))
            for name in ("MASTER_ADDR", "VLLM_HOST_IP"):
                scrubber.names.add("HOST", run.command.env.get(name))
        for machine in snapshot.machines:
            scrubber.names.add("HOST", machine.name)
            scrubber.names.add_home(machine.box.home)
            for packages in (machine.packages, machine.conda_packages):
                names += (package.name for package in packages)
                scrubber.versions.update(package.version for package in packages)
        for name in map(str.lower, names):
            scrubber.vocabulary.update((name, name.replace("-", "_"), *re.split(r"[-_./]", name)))

    def _command_batch(self, run: Snapshot | NodeRun, contents: Mapping[str, bytes]) -> TextBatch:
        """A secret such as "test" is too common to seek, but its flag gives it away here."""
        argv = run.command.argv
        files = {file.path: contents.get(file.member, b"") for file in run.files}
        masked = [PLACEHOLDER.sub("***", word) for word in argv]  # Or they would name secrets.
        invocation = parse_command(masked, lambda path: decoded(files.get(path, b"")))
        batch = TextBatch("settings", [("", word) for word in argv])
        self._scrubber.learn(batch)  # First, since it knows their kinds better.
        secrets = {value for value in invocation.secrets if not is_stand_in(value)}
        for value in sorted(secrets):
            self._scrubber.secrets.add(value, _ARGUMENT)
        flag = ""
        for word in re.finditer(
            f"(?:(-[^={WORD_END}]*)(?:=|{WORD_END}))?([^{WORD_END}]*)", batch.source.text
        ):
            flag = word[1] or flag
            if re.search(_COUNTS_TOKENS, flag) and re.fullmatch(r"\d{1,5}", word[2]):
                continue
            if word[2] in secrets and word[2] in flag_secrets((flag, word[2]), invocation.engine):
                batch.spans.append(batch.source.span(*word.span(2), _ARGUMENT))
        return batch

    def _learn_members(self, contents: Mapping[str, bytes]) -> dict[str, TextBatch]:
        batches = {}
        for name, content in contents.items():
            if style := members.style_of(name, content):
                # Whatever goes wrong, the member is then left out, and never shared as it is.
                with contextlib.suppress(Exception):
                    batch = _batch(style, content.decode(*members.codec_of(name, content)))
                    self._scrubber.learn(batch)
                    batches[name] = batch
        return batches

    def _redacted_member(
        self, name: str, content: bytes, batch: TextBatch | None, is_chosen_binary: bool
    ) -> bytes | str:
        """Its new content, or why it is left out."""
        if not members.style_of(name, content):
            if not is_chosen_binary:
                return "it is binary, and cannot be redacted"
            holds_secret = self._scrubber.secrets.occurs_in(content)
            return "it is binary, and holds a secret" if holds_secret else content
        with contextlib.suppress(Exception):
            if batch:
                result = self._scrubber.rewritten(batch)[0].encode(*members.codec_of(name, content))
                is_broken = members.is_broken(name, content, result)
                return "redaction would have broken its syntax" if is_broken else result
        return "redaction failed"


def _batch(style: Style, text: str) -> TextBatch:
    return TextBatch(style, [("", text)], end="")


def _string_batch(style: Style, strings: Sequence[SnapshotString]) -> TextBatch:
    items = [(f"{one.name}=" if one.name else "", one.text) for one in strings]
    return TextBatch(style, items, end=_FIELD_END)
