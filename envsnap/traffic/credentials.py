"""Taking the credentials out of a request."""

from collections.abc import Mapping

from envsnap.engines.variables import looks_secret

_HEADERS = ("authorization", "proxy-authorization", "api-key", "x-api-key")
# What OpenAI's client is given for a server without a key. Redacting these would damage the log.
_DUMMIES = ("empty", "none", "dummy", "test", "token", "bearer", "unused", "null")


def without_credentials(path: str, headers: Mapping[str, str]) -> tuple[str, list[str]]:
    """The path less its secret parameters; and the secrets, to be redacted wherever they recur."""
    secrets = [headers[name].split()[-1] for name in _HEADERS if headers.get(name, "").strip()]
    path, _, query = path.partition("?")
    kept = []
    for parameter in filter(None, query.split("&")):
        name, _, value = parameter.partition("=")
        if looks_secret(name):
            secrets.append(value)
        else:
            kept.append(parameter)
    real = [secret for secret in secrets if secret and secret.lower() not in _DUMMIES]
    return f"{path}?{'&'.join(kept)}" if kept else path, real
