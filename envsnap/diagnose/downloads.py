"""Models that cannot be found or fetched."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.case import Case, Found, plain_word

_HTTP_CLIENTS = ("/urllib3/", "/httpcore/", "/httpx/", "/requests/")


def model_not_found(case: Case) -> Found | None:
    """The model's name is neither a folder nor a repository that the hub will show."""
    link = links.MODEL_FILES
    if quote := case.chain_says(
        "GatedRepoError", "Cannot access gated repo", "access a gated repo"
    ):
        return Found(
            "The model is gated, and this run has no access to it",
            (quote,),
            "Accept its terms on its page, and set HF_TOKEN to a token of that account.",
            link=link,
        )
    quote = case.chain_says(
        "Repo id must ",
        "Cannot have -- or .. in repo_id",
        "RepositoryNotFoundError",
        "Repository Not Found",
        "is not a local folder and is not a valid model identifier",
        "Incorrect path_or_model_id",
    )
    if not quote and not case.place(*_HTTP_CLIENTS):
        quote = case.says(
            "Invalid repository ID or local directory",
            "No supported config format",
            "Can't load the configuration of",
        )
    if not quote:
        return None
    if re.search(
        r"'(?:s3|gs|az|oss)://|/model_streamer/", f"{quote} '{case.snapshot.engine.model}"
    ):
        return Found(
            "A model in object storage was taken for a repository's name",
            (quote,),
            (
                "This part of this release does not read such storage; HF_HUB_OFFLINE can also "
                "send it to the hub's code. Copy the model to a folder, or use another release.",
                Try("--load-format runai_streamer", "which streams the weights"),
            ),
            links.ByEngine(links.manual("models/extensions/runai_model_streamer"), link.sglang),
        )
    if re.search("Repo id must|in repo_id|path_or_model_id", quote):
        summary = "A path that is not there was taken for a repository's name"
        advice = "Check that the folder, with its config.json, exists where the engine runs"
    else:
        summary = "The model was not found, as a folder with a config.json or on the hub"
        advice = "Check the name, and HF_TOKEN if it is private or gated. A folder must exist"
        advice += " where the engine runs"
    advice += ": mounted into the container, on every node, and named by its absolute path."
    return Found(summary, (quote,), advice, link=link)


def hub_unreachable(case: Case) -> Found | None:
    """A file of the model is not cached, and the hub is out of reach."""
    quote = case.chain_says(
        "OfflineModeIsEnabled", "LocalEntryNotFoundError", "We couldn't connect to 'http"
    )
    if not quote and case.place(*_HTTP_CLIENTS, "_hub/"):
        quote = case.chain_says(
            "host='huggingface.co'",
            "host='hf-mirror.com'",
            "host='cdn-lfs",
            "xethub.hf.co",
            "CAS service error",
            "Error while downloading ... hf_transfer",
            "Server Error ... for url: https://huggingface.co",
            "Too Many Requests for url: https://huggingface.co",
        )
    # The hub also raises LocalEntryNotFoundError after it has answered "forbidden".
    if not quote or case.says("401 ", "403 ", "404 "):
        return None
    # It may be a draft model, or a benchmark's data, and not the model that is served.
    url = case.chain_says("/resolve/") or ""
    named = re.search(r"(?:\.com?|url: )/(datasets/)?([\w.-]{1,99}/[\w.-]{1,99})/resolve/", url)
    repository = plain_word(named[2] if named else case.snapshot.engine.model, "MODEL")
    repository += " --repo-type dataset" if named and named[1] else ""
    offline = [case.variable(name) for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")]
    return Found(
        "A file is not in the cache, and could not be had from the hub",
        (quote, *offline, case.variable("HF_ENDPOINT")),
        f"Download it first where there is a network (hf download {repository} --local-dir "
        "FOLDER), and pass what was downloaded in place of its name.",
        links.ByEngine(links.guide("hangs-downloading-a-model"), links.MODEL_FILES.sglang),
    )
