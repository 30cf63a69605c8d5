"""Files that never go into a bundle, whoever names them."""

import re
from pathlib import PurePosixPath

_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", "gcloud", "serviceaccount")
_KINDS = {
    "a token or password file": (
        r"[._]netrc|\.(git-credentials|pypirc|npmrc|pgpass|htpasswd|s3cfg|boto|vault-token)"
        r"|\.env(\..*|rc)?|.*\.env|kubeconfig.*|g?shadow|auth\.json|stored_tokens"
        r"|(.*[._-])?((?<!eos_)(?<!special_)token|credentials?|secrets?|passwords?|api[_-]?keys?)"
        r"(\.(txt|json|ya?ml|toml|ini))?"
    ),
    "a private key": r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub).*|.*\.(key|pem|p12|pfx|jks|ppk)",
    "a shell history": r"\.(.*_)?history|\.zhistory|fish_history",
    "a core dump": r"core(\.\d+.*)?|.*\.core",
    "weights": r".*\.(safetensors|bin|pt|pth|gguf|ggml|ckpt|onnx|h5|msgpack|npz|tflite)",
}
_KEY_FILE = re.compile(rb"\s*(-----BEGIN [A-Z ]{0,30}PRIVATE KEY|PuTTY-User-Key-File)")


def private_name(path: str) -> str | None:
    """What kind of private file this is, by its name."""
    *folders, name = PurePosixPath(path.lower()).parts or ("",)
    if any(folder in _FOLDERS for folder in folders):
        return "in a folder of credentials"
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)


def private_content(data: bytes) -> str | None:
    if _KEY_FILE.match(data):
        return "a private key"
    return "not text, so it cannot be redacted" if b"\0" in data else None
