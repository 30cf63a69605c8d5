"""Host names, buckets and cloud accounts. A host is private unless a public project owns it."""

import re
import string
import sys
from collections.abc import Container, Iterator

from envsnap.engines.names import word_set
from envsnap.redact.patterns import lazy
from envsnap.redact.search import ESCAPED_START, SearchText, Span
from envsnap.redact.words import UUID, is_ordinary, is_stand_in, is_wording

# Those who give no customer a name below theirs, so that all of their hosts are public.
_PUBLIC_OWNERS = word_set("""
    vllm sglang lmsys flashinfer lmcache pytorch huggingface hf hf-mirror modelscope ray python pypi
    pythonhosted pypa astral anaconda conda conda-forge prefix nvidia nvcr amd radeon intel habana
    hiascend apple arm github githubusercontent githubassets gitlab bitbucket gitee docker ghcr quay
    gcr k8s kubernetes helm podman redhat ubuntu debian fedoraproject centos rockylinux archlinux
    alpinelinux kernel gnu llvm cmake sourceware sourceforge freedesktop openssl apache mozilla w3
    ietf rfc-editor json-schema opensource unicode numpy scipy pydata pydantic pytest tiangolo
    encode uvicorn aiohttp palletsprojects readthedocs jupyter tensorflow jax keras onnx onnxruntime
    openvino openvinotoolkit triton-lang deepspeed mlc unsloth langchain llamaindex litellm ollama
    gradio wandb mlflow prometheus opentelemetry open-mpi openucx zeromq schedmd rust-lang rustup
    crates openai anthropic mistral deepseek qwen cohere groq together openrouter fireworks meta
    llama google microsoft amazon youtube wikipedia wikimedia arxiv openreview stackoverflow
    stackexchange reddit medium zhihu csdn csdnimg baidu twitter x discord discordapp telegram
    feishu larksuite dingtalk qq buildkite pastebin imgur unsplash picsum cocodataset kaggle dropbox
    rsyslog pyg setuptools mit-license shields aka fburl git-scm sbert cppreference ultralytics
    ilankelman pexels pixabay staticflickr comet swanlab gutenberg launchpad gitcode modelers x-k8s
    """)
_PUBLIC_ENDINGS = word_set("com org net io ai co dev app cn sh rs gg ms to photos")
_PUBLIC_HOSTS = lazy(
    r"localhost(?:\.localdomain)?|(?:www\.)?example\.(?:com|org|net|invalid)|host\.\w+\.internal"
    r"|(?:hooks|api)\.slack\.com|(?:[a-z]+\.)*googleapis\.com|(?:s3|sts)(?:[.-][\w-]+)?\.amazonaws\.com"
    r"|(?:vllm-[\w-]+|air-example-data[\w-]*)\.s3[\w.-]*\.amazonaws\.com|public\.ecr\.aws"
    r"|openaipublic\.blob\.core\.windows\.net|(?:sgl-project|vllm-project|nvidia|qwenlm)\.github\.io"
    r"|(?:mirrors?|pypi)\.(?:[a-z]+\.){1,2}edu\.cn|mirrors\.(?:cloud\.)?(?:aliyun|tencent|huawei)\w*\.com"
    r"|(?:dashscope|qianwen-res|modelscope)[\w.-]*\.aliyuncs\.com"
    r"|(?:www\.|docs\.)?(?:runpod\.io|modal\.com|anyscale\.com)"
)
# Their customers' hosts are private, but their own names are nobody's secret.
_PROVIDERS = word_set("""
    amazonaws azure azurecr azurewebsites windows cloudfront cloudapp aliyuncs myhuaweicloud
    myqcloud volces runpod modal ngrok ngrok-free trycloudflare jfrog slack databricks
    snowflakecomputing mongodb supabase sentry atlassian sharepoint herokuapp vercel gmail outlook
    hotmail yahoo icloud proton protonmail foxmail
    """)
# Endings that only a host has, and those that an attribute or a file may have too.
_SURE_ENDINGS = "com|edu|gov|mil|corp|lan|intranet|intra|localdomain|svc|example|invalid|cn"
_OTHER_ENDINGS = (
    "org|net|io|ai|dev|app|cloud|tech|xyz|live|site|space|internal|local|cluster|co|uk|de|fr|jp|kr"
    "|ru|ca|au|ch|nl|se|fi|eu|us|br|sg|hk|tw|il|cz|dk|nz|it|es|be|ie|vn"
)
_ENDING = lazy(rf"\.(?:({_SURE_ENDINGS})|{_OTHER_ENDINGS})(?![\w(-]|\.\w|\[)")
_CODE_WORDS = sys.stdlib_module_names | word_set("""
    self cls args opt opts cfg config conf ctx request torch np scipy tensorflow tf ray vllm sglang
    torchvision torchaudio skimage transformers pandas os model module layer ff obj params settings
    options state
    """)
_CODE = lazy(r"[=(]|\b(?:import|return|module|package|attribute|in)\b|\A\s")
_HOST = r"([a-z0-9][\w-]{0,62}(?:\.[\w-]{1,63}){0,8})"
_NO_NAME = lazy(
    r"[\d.]+|0x.*|[xX.]+(?:\.\d+)?|root|host|to|ip|P2PHANDSHAKE"
    r"|(?i:\w*_(?:url|ip|host|addr|port)(?:_\w+)?|host_\w+)"
)
_LABEL_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_AUTHORITY = rf":(?://|\\/\\/)(?:[^\s/\"'`<>]{{0,300}}@)?{_HOST}"
_STORES = word_set("s3 s3a s3n gs gcs oss cos obs tos bos az abfs abfss wasb wasbs r2 b2")
_NO_HOST = word_set(
    "file ipc unix inproc ext cfg sqlite hf env vscode-notebook-cell docker oras models runs"
)
_COPIERS = ("mount", "scp", "rsync")
# A word to look for, its pattern, and what precedes that if the host is not in the pattern.
_MESSAGES = (
    (" nccl ", r" nccl (?:info|warn)", rf"(?i){_HOST}:\d+:\d+ \[\d+\](?: \S+)?\Z"),
    ("]: ", r"\[\d{1,8}\]: ", rf"(?i)(?:\A|\d )\d\d:\d\d:\d\d {_HOST} [\w.@-]+\Z"),
    (
        "signal",
        r":\d+(?::\d+:\d+)?\] (?:\*\*\* process received|caught) signal",
        rf"(?i)\[{_HOST}\Z",
    ),
    ("ucx", r":\d+ *:\w+\] +\S+ +ucx ", rf"(?i)\[{_HOST}\Z"),
    ("ip-", r"(ip-\d{1,3}-\d{1,3}-\d{1,3}-\d{1,3})", ""),
    ("resolve", rf"resolve (?:host(?:name)?:? |proxy: |(?:host(?:name)? )?['\"]){_HOST}", ""),
    (
        "connect",
        rf"connect(?:ing|ed|ion)? to (?:host |server at \"|\[|\()?{_HOST}(?=\]?:\d| port|\")",
        "",
    ),
    ("connect", rf"connect to \({_HOST}, \d", ""),
    ("'@'", rf"'@'{_HOST}'", ""),
    ("mount", rf"mount [^\n]{{0,80}}?(?: //{_HOST}/)", ""),
    *((tool, rf"{tool} (?:[^\n]{{0,200}}? )?{_HOST}:(?:~|/(?!/))", "") for tool in _COPIERS),
    ("lookup", rf"tcp: lookup {_HOST}", ""),
    ("srun:", rf"srun: (?:error: )?{_HOST}: tasks? ", ""),
    ("slurmstepd", rf"(?:job|step) [\d.]+ on {_HOST} (?:cancelled|failed)", ""),
    ("node", rf"node ['\"]?(?=[a-z][a-z-]*\d[\w.-]*(?:['\"]| exited)){_HOST}", ""),
    ("linux smp", rf"linux {_HOST} \d+\.\d+\S* #\d", ""),
    ("git@", rf"git@{_HOST}[:/]", ""),
)
# In a sentence, a name is a machine's if it is numbered and is made of no common words.
_NUMBERED = r"((?=[a-z-]*\d)[a-z][a-z0-9-]{3,62})(?![\w/-]|\.\w)"
_MACHINE_ENDING = r"-(?:gpu|node|dgx|login|worker|[abh]\d00-)-?\d{1,4}(?![\w/-]|\.\w)"
_LIKELY_MACHINES = (
    *((noun, rf"{noun}(?<![\w-]{noun}) {_NUMBERED}") for noun in ("host", "machine")),
    ("node", rf"node(?<![\w-]node) (?=\w+-){_NUMBERED}"),
    *((word, rf" {word} {_NUMBERED}:\d{{4,5}}\b") for word in ("to", "at", "on", "from")),
    ("on host", r"on host ([a-z]{5,32})(?![\w/-]|\.\w| [a-z])"),
)
# A word to look for, a pattern whose group is private, and what that is.
_ACCOUNTS = (
    ("arn:aws", r"arn:aws[\w-]*:[\w-]*:[\w-]*:(\d{12})", "account"),
    ("arn:aws", r"arn:aws[\w-]*:\w+::\w*:(?:user|assumed-role|role)/([\w+=,.@/-]*\w)", "account"),
    ("arn:aws", r"arn:aws[\w-]*:s3:::([\w.-]+)", "bucket"),
    ("bucket", r"bucket (?:named )?['\"`]([\w.-]{3,63})['\"`]", "bucket"),
    (".amazonaws.com/", r"//s3[\w.-]*\.amazonaws\.com/([\w.-]+)", "bucket"),
    (
        "storage.",
        r"//storage\.(?:googleapis|cloud\.google)\.com/(?:storage/v1/b/)?([\w.-]+)",
        "bucket",
    ),
    ("gcr.io/", r"gcr\.io/([\w-]+)/", "account"),
    ("pkg.dev/", r"pkg\.dev/([\w-]+)/", "account"),
    ("projects/", r"projects/([\w-]+)/(?:locations|zones|regions|secrets|topics)/", "account"),
    ("/subscriptions/", rf"/subscriptions/({UUID})", "account"),
    ("/resourcegroups/", r"/resourcegroups/([\w.-]+)", "account"),
    ("org-", r"org-(?<!\worg-)((?=[a-z]*\d)[a-z0-9]{20,})", "account"),
    ("wandb.ai/", r"//wandb\.ai/(?!authorize|settings|site)([\w.-]+)/", "account"),
    ("comet.", r"comet\.(?:com|ml)/(?!docs|site|api)([\w.-]+)/", "account"),
    ("swanlab.cn/@", r"swanlab\.cn/@([\w.-]+)", "account"),
)


def find_hosts(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    """Hosts in URLs, in well-known messages and by their domain, and accounts in clouds' names."""
    for found in source.find(_AUTHORITY, "/"):
        scheme = source.word_before(found.start(), string.ascii_letters + "23-", 24).lower()
        name = source.text[slice(*found.span(1))]
        if scheme in _STORES:
            yield from _account(source, found.span(1), "bucket", vocabulary)
            if container := re.match(r"://([\w-]+)@", found[0]):
                start = found.start() + 3
                yield from _account(source, (start, start + len(container[1])), "bucket", ())
        elif scheme not in _NO_HOST and source.after(found.end(), 1) != "{":
            yield from host_span(found.start(1), name)
    for found in source.find_in_words(_ENDING.pattern):
        yield from _bare_domain(source, found, vocabulary)
    for needle, pattern, preceding in _MESSAGES:
        for found in source.find(pattern, needle):
            before = source.before(found.start(), 120)
            if not preceding:
                yield from host_span(found.start(1), source.text[slice(*found.span(1))])
            elif host := re.search(preceding, before):
                yield from host_span(found.start() - len(before) + host.start(1), host[1])
    for needle, pattern in _LIKELY_MACHINES:
        for found in source.find(pattern, needle):
            if not is_wording(found[1], vocabulary):
                yield from host_span(found.start(1), source.text[slice(*found.span(1))])
    for found in source.find_in_words(_MACHINE_ENDING):
        owner = source.word_before(found.start(), _LABEL_CHARACTERS + "/", 64)
        if re.fullmatch("[a-z]{5,}", owner) and not is_wording(owner, vocabulary):
            start = found.start() - len(owner)
            yield from host_span(start, source.text[start : found.end()])
    for needle, pattern, kind in _ACCOUNTS:
        for found in source.find(pattern, needle):
            yield from _account(source, found.span(1), kind, vocabulary)


def host_span(start: int, name: str) -> Iterator[Span]:
    """The span of a name that is used as a host's, unless that is public or an address."""
    if not is_nobodys(name):
        yield Span(start, start + len(name), "host name", "HOST", name, reach="everywhere")


def is_nobodys(host: str) -> bool:
    """Whether it is a public host, or only stands in a host's place: `$POD_IP`, `x.x.x.x`."""
    return bool(_NO_NAME.fullmatch(host)) or is_stand_in(host) or is_public(host)


def is_public(host: str) -> bool:
    """Whether naming this host tells nothing about the reporter."""
    *_, owner, ending = ["", *host.lower().split(".")]
    is_listed = owner in _PUBLIC_OWNERS and ending in _PUBLIC_ENDINGS
    is_listed |= owner in _PROVIDERS and host.count(".") == 1
    return is_listed or bool(_PUBLIC_HOSTS.fullmatch(host.lower()))


def is_domain(name: str) -> bool:
    """Whether a dotted name is a host's, as `args.host` is not."""
    labels = name.lower().split(".")
    if len(labels) < 2 or "_" in name:
        return False
    has_ending = _ENDING.fullmatch(f".{labels[-1]}") or len(labels[-1]) == 2
    is_unlike_code = "-" in name or (len(labels) > 2 and re.search(r"\d", labels[0]))
    return bool(is_unlike_code or (has_ending and labels[0] not in ("self", "args", "cfg")))


def owner_of(host: str) -> str | None:
    """The organisation in a private host's name: `larch` of `git.larch.co.uk`."""
    labels = host.lower().split(".")
    if labels[0] in ("www", "docs", "blog") or not _ENDING.fullmatch(f".{labels[-1]}"):
        return None
    labels = labels[:-2] if labels[-2:-1] in (["co"], ["com"], ["ac"], ["edu"]) else labels[:-1]
    owner = labels[-1] if len(labels) > 1 else ""
    return owner if len(owner) > 3 and owner not in _PROVIDERS | _PUBLIC_OWNERS else None


def _bare_domain(
    source: SearchText, ending: re.Match[str], vocabulary: Container[str]
) -> Iterator[Span]:
    start = ending.start() - len(source.word_before(ending.start(), _LABEL_CHARACTERS, 200))
    if start and (escape := ESCAPED_START.match(source.text, start - 1)):
        start = escape.end()
        start += 4 * source.lower.startswith("f%2f", start - 1)
    name = source.text[start : ending.end()].lstrip("._-")
    start = ending.end() - len(name)
    labels = name.lower().split(".")
    if len(labels) < 2 or "" in labels or not source.text[ending.start() : ending.end()].islower():
        return
    if ending[1] in (None, "svc", "example", "invalid", "lan", "cn"):
        before, after = source.before(start, 8), source.after(ending.end(), 6)
        is_code = "_" in name or labels[0] in _CODE_WORDS or labels[-2] in _CODE_WORDS
        is_code |= labels[-2].isdigit() or before.endswith(("import ", "from "))
        is_used = re.match(r":\d\d|/\w", after) or before.endswith("@")
        is_file = before.endswith("/") and not before.endswith("//")
        is_long = (len(labels) > 2 or "-" in name or ending[1]) and not is_file
        line = source.before(start, 200) + source.after(start, 200)
        is_long = is_long or (
            before.endswith(" ") and len(labels[0]) > 3 and not _CODE.search(line)
        )
        is_plain = is_ordinary(".".join(labels[:-1]), vocabulary) or labels[0] in vocabulary
        is_service = ".svc" in name or name.endswith(".cluster.local")
        if not is_service and (is_code or not (is_used or (is_long and not is_plain))):
            return
    yield from host_span(start, name)


def _account(
    source: SearchText, place: tuple[int, int], kind: str, vocabulary: Container[str]
) -> Iterator[Span]:
    span = source.span(*place, kind, "TEXT", "everywhere")
    is_plain = is_ordinary(span.value, vocabulary) and not span.value.isdigit()
    if not is_plain and not is_stand_in(span.value):
        yield span
