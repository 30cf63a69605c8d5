"""Ports and proxies."""

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found

_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "https_proxy")


def proxy_in_the_way(case: Case) -> Found | None:
    """A proxy answered a request that was meant for the local server, or could not be used."""
    proxy = next(filter(None, map(case.variable, _PROXY_VARIABLES)), None)
    if quote := case.says("ProxyError", "Unknown scheme for proxy URL", "Using SOCKS proxy, but"):
        return Found(
            "The proxy that the environment names cannot be used",
            (quote, proxy),
            "Correct or unset http_proxy, https_proxy and all_proxy, in both upper and lower case.",
            links.manual("models/supported_models", "using-a-proxy"),
        )
    # The server itself never answers so, apart from a 503 while it starts.
    quote = case.says("<Response [502]>", "<Response [504]>", "<Response [407]>", "Error code: 502")
    quote = quote or case.says("<Response [503]> ... <!DOCTYPE", "<Response [403]> ... <!DOCTYPE")
    to_itself = case.place("warmup")
    if not quote or not (to_itself or proxy):
        return None
    return Found(
        "A proxy answered in place of the server",
        (quote, to_itself, proxy),
        "Unset http_proxy and all_proxy, or add the server's address to no_proxy: "
        "no_proxy=localhost,127.0.0.1,0.0.0.0",
        link="https://github.com/sgl-project/sglang/pull/7341",
    )


def port_in_use(case: Case) -> Found | None:
    """A socket could not be bound, since another has its port."""
    quote = case.says(
        "ddress already in use", "EADDRINUSE", "ADDRESS ALREADY IN USE", "Already In Use"
    )
    if not quote:
        return None
    port = case.in_error(r"(?:port:? |', |\.\d{1,3}:|\*:)(\d{2,5})\b")
    between_ranks = case.says("ZMQError", "server socket has failed", "DistNetworkError")
    port = port or (None if between_ranks or case.says("panicked") else case.argument("port"))
    internal = case.command.env.get("VLLM_PORT")
    if internal and internal == (case.argument("port") or "8000"):
        advice = f"VLLM_PORT is for the engine's own sockets: unset it, or keep it off {internal}."
    elif between_ranks:
        advice = (
            f"The run's processes use {port or 'this port'} among themselves. If `ss -ltnp` shows "
            "what is left of an earlier run, end that. If not, two processes chose it at once: "
            "start again, and other instances one after another."
        )
        if case.argument("dist-init-addr") and not case.several_nodes:
            advice += " On one node, leave out --dist-init-addr."
    elif case.says("panicked"):  # SGLang's router has a second port, for its metrics.
        advice = "Find in the lines above which port it was binding. Change it, or end what "
        advice += "listens there (ss -ltnp names it)."
    else:
        flag = "port" if case.has_no_engine else "--port"
        advice = (
            f"Choose another {flag}, or end what listens on {port or 'it'} (ss -ltnp names it). "
            "If that is a process of this same run, it is a bug in this release."
        )
    return Found(
        f"Port {port} is taken" if port else "The port is taken",
        (quote, case.variable("VLLM_PORT")),
        advice,
        links.ByEngine(links.manual("configuration/env_vars"), links.ARGUMENTS.sglang),
    )


def vllm_port_is_uri(case: Case) -> Found | None:
    """Kubernetes put a Service's address into a variable that vLLM reads as a port."""
    is_uri = case.command.env.get("VLLM_PORT", "").startswith("tcp://")
    quote = case.says("VLLM_PORT") if case.says("appears to be a URI", "'tcp://") else None
    if case.place("vllm/envs.py", innermost=True):
        quote = quote or case.says("int() with base 10: 'tcp://")
    if not (is_uri or quote):
        return None
    return Found(
        "Kubernetes set VLLM_PORT to an address, because a Service is named vllm",
        (quote, case.variable("VLLM_PORT")),
        "Rename the Service, or set enableServiceLinks: false in the pod's spec.",
        links.manual("configuration/env_vars"),
        note=not (quote or case.says("tcp://")),
    )
