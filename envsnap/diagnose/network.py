"""Ports, and reaching the model hub."""

import re

from envsnap.diagnose.case import Case, Found


def hub_unreachable(case: Case) -> Found | None:
    quote = case.chain_says(
        "OfflineModeIsEnabled", "LocalEntryNotFoundError", "We couldn't connect to 'http"
    )
    if not quote and case.passes_through("/urllib3/", "/httpcore/", "/httpx/", "/requests/"):
        quote = case.chain_says("host='huggingface.co'")
    # The hub also raises LocalEntryNotFoundError after it has answered "forbidden".
    if not quote or case.says("Client Error", "401 ", "403 "):
        return None
    model = case.snapshot.engine.model or ""
    if not re.fullmatch(r"\w[\w./-]{0,200}", model):  # People paste advice into their shell.
        model = "MODEL"
    offline = [case.variable(name) for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")]
    return Found(
        "The model is not in the cache, and the hub is out of reach",
        (quote, *offline, case.variable("HF_ENDPOINT")),
        f"Download it first where there is a network (hf download {model} --local-dir FOLDER), "
        "and pass that folder as the model.",
    )


def port_in_use(case: Case) -> Found | None:
    quote = case.says(
        "ddress already in use", "EADDRINUSE", "ADDRESS ALREADY IN USE", "Already In Use"
    )
    if not quote:
        return None
    port = case.in_error(r"(?:port:? |', |\.\d{1,3}:|\*:)(\d{2,5})\b") or case.argument("port")
    internal = case.command.env.get("VLLM_PORT")
    if internal and internal == (case.argument("port") or "8000"):
        advice = f"VLLM_PORT is for the engine's own sockets: unset it, or keep it off {internal}."
    else:
        advice = (
            f"Choose another --port, or end what listens on {port or 'it'} (ss -ltnp names it)."
        )
    return Found(
        f"Port {port} is taken" if port else "The port is taken",
        (quote, case.variable("VLLM_PORT")),
        advice,
    )


def vllm_port_is_uri(case: Case) -> Found | None:
    is_uri = case.command.env.get("VLLM_PORT", "").startswith("tcp://")
    quote = case.says("VLLM_PORT") if case.says("appears to be a URI", "'tcp://") else None
    if not (is_uri or quote):
        return None
    return Found(
        "Kubernetes set VLLM_PORT to an address, because a Service is named vllm",
        (quote, case.variable("VLLM_PORT")),
        "Rename the Service, or set enableServiceLinks: false in the pod's spec.",
        note=case.ran_well,
    )
