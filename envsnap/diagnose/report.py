"""What is wrong with a report, or with its command line, as it was typed."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found
from envsnap.engines.settings import release


def flag_refused(case: Case) -> Found | None:
    """The engine's parser refused the command line, or its constructor an argument."""
    quote = case.says(
        "error: unrecognized arguments",
        "error: argument -",
        "error: ambiguous option",
        "error: the following arguments are required",
        "invalid tool call parser",
        "invalid reasoning parser",
    )
    keyword = r"\b(?:(?:Async)?EngineArgs|ServerArgs|SamplingParams)\.__init__\(\) (got an unexp)"
    if case.in_error(keyword):
        return Found(
            "This release of the engine has no setting of that name",
            (case.headline, case.engine_version and f"The release is {case.engine_version}"),
            "Settings are added, renamed and removed between releases. Drop or rename it, or use "
            "the release that the calling code was written for.",
            links.ARGUMENTS,
        )
    named = case.snapshot.engine.name is None and case.says("_server.py: e", "vllm ... : error")
    if not (quote and (case.engine or named)):
        return None
    advice = "Compare it with --help of the installed release: flags and their values are added, "
    advice += "renamed and removed between releases."
    if re.search(r"arguments: +(?:\\|[^-\s]|$)", quote):
        advice = "Those words belong to no flag. Check the quoting, for spaces after a line's "
        advice += "backslash, and that an image's entry point is not repeated in its arguments."
    elif case.engine == "sglang" and re.search(r"arguments: --\w+_", quote):
        advice = "SGLang's flags are spelt with dashes, not underscores."
    return Found("The engine does not accept this command line", (quote,), advice, links.ARGUMENTS)


def env_log_mismatch(case: Case) -> Found | None:
    """A pasted environment and the log beside it name different releases or GPUs."""
    if case.snapshot.report is None:
        return None
    engine, evidence = case.snapshot.engine, []
    listed = case.version(engine.name or "vllm") or engine.version
    if listed and engine.logged_version and not _same_version(listed, engine.logged_version):
        evidence.append(f"The environment says {listed}, and the log {engine.logged_version}")
    names = [device.name for device in case.machine.gpu.devices if device.name]
    others = [gpu for gpu in engine.logged_gpus if not any(_same_gpu(gpu, name) for name in names)]
    if names and others:
        evidence.append(f"The environment has {names[0]}, and the log {others[0]}")
    if not evidence:
        return None
    return Found(
        "The environment and the log come from different installs or machines",
        tuple(evidence),
        "Collect the environment again where it failed: in the same container and Python.",
        link=None,
    )


def _same_version(one: str, other: str) -> bool:
    """A build's local part, a leading v and a missing .0 are spelling."""

    def parts(version: str) -> tuple[tuple[int, ...], str]:
        public = version.lower().partition("+")[0].partition(" ")[0]
        return (*release(public), 0, 0, 0)[:4], re.sub(r"^v?[\d.]*|[-_.]", "", public)

    commits = [re.search(r"\+g([0-9a-f]{7})", version) for version in (one, other)]
    if commits[0] and commits[1]:  # A clone without tags numbers the same commit differently.
        return commits[0][1] == commits[1][1]
    return not (release(one) and release(other)) or parts(one) == parts(other)


def _same_gpu(one: str, other: str) -> bool:
    """By model number: tools differ in how much of the name they give."""
    models = [
        re.search(r"\b[A-Z]{0,2}\d{1,4}", name.upper().replace("_", " ")) for name in (one, other)
    ]
    return len({model[0] for model in models if model}) < 2


def secret_in_report(case: Case) -> Found | None:
    """A pasted report shows a key, token or password."""
    kinds = case.snapshot.report.exposed_secrets if case.snapshot.report else ()
    if not kinds:
        return None
    return Found(
        "The pasted report shows a secret",
        tuple(f"It holds a secret of the kind: {kind}" for kind in kinds),
        "Revoke it and make a new one. Editing the post is not enough: its history and "
        "the e-mails that were sent keep the old text.",
        link=None,
    )
