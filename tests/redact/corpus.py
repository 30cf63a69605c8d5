"""Invented secrets in their hiding places, and harmless text that resembles them."""

import base64
import random
import string

ALNUM = string.ascii_letters + string.digits
UPPER = string.ascii_uppercase + string.digits
HEX = "0123456789abcdef"
CHANCE = random.Random(8)


def draw(size, alphabet=ALNUM):
    return "".join(CHANCE.choices(alphabet, k=size))


def b64(text):
    return base64.b64encode(text.encode()).decode()


# Recognised wherever they stand. Each is put together here, so that no scanner takes it for real.
TOKENS = [
    "hf" + "_" + draw(34, string.ascii_letters),
    "api" + "_org_" + draw(34),
    "sk" + "-" + draw(48),
    "sk" + "-proj-" + draw(40) + "_" + draw(40),
    "sk" + "-ant-api03-" + draw(60) + "-" + draw(20),
    "sk" + "-or-v1-" + draw(64, HEX),
    *("gh" + kind + "_" + draw(36) for kind in "pousr"),
    "github" + "_pat_" + draw(22) + "_" + draw(59),
    "gl" + "pat-" + draw(20),
    "AK" + "IA" + draw(16, UPPER),
    "AS" + "IA" + draw(16, UPPER),
    "AI" + "za" + draw(35),
    "ya" + "29." + draw(90),
    "xo" + "xb-" + draw(12, string.digits) + "-" + draw(24),
    "ey" + "J" + draw(30) + ".ey" + "J" + draw(60) + "." + draw(43),
    "py" + "pi-Ag" + draw(80),
    "np" + "m_" + draw(36),
    "dckr" + "_pat_" + draw(27),
    "nv" + "api-" + draw(64),
    "sk" + "_live_" + draw(24),
    "gs" + "k_" + draw(52),
    "xa" + "i-" + draw(80),
    "r8" + "_" + draw(37),
    "da" + "pi" + draw(32, HEX),
    "hv" + "s." + draw(90),
    "sha256" + "~" + draw(43),
    "ms" + "-" + "-".join(draw(size, HEX) for size in (8, 4, 4, 4, 12)),
    "S" + "G." + draw(22) + "." + draw(43),
]

# Any value is a secret in these places, where § stands.
PLACES = (
    r"""
vllm serve m --api-key §
vllm serve m --api-key=§ --port 80
vllm serve m --api_key '§'
vllm serve m --api-key first-key1 § --port 80
vllm serve m --hf-token §
vllm serve m --hf_token="§"
vllm serve m --kv-transfer-config '{"kv_connector_extra_config": {"password": "§"}}'
vllm serve m --model-loader-extra-config.secret_key §
vllm serve m --additional-config "{\"auth\": {\"api_key\": \"§\"}}"
non-default args: {'model': 'm', 'api_key': ['§'], 'port': 80}
non-default args: {'api_key': ['first-key1', '§']}
non-default args: {'hf_token': '§'}
args: Namespace(host=None, api_key='§', lora_modules=None)
ServerArgs(port=30000, admin_api_key='§', dtype='auto')
process on the port: ['python', '-m', 'vllm', '--api-key', '§', '--port', '80']
Command '['vllm', '--api-key', 'first-key1', '§']' returned 1
export HF_TOKEN=§
HUGGING_FACE_HUB_TOKEN="§" python run.py
docker run -e OPENAI_API_KEY=§ image
AWS_SECRET_ACCESS_KEY=§
aws_secret_access_key = §
PGPASSWORD=§ psql
MYSQL_PWD=§
DB_PASS=§
WANDB_API_KEY: §
  - VLLM_API_KEY=§
- name: HF_TOKEN⏎  value: "§"
{"name": "DB_PASSWORD", "value": "§"}
api-key: §
api-key:⏎  - first-key1⏎  - §
api-key: [first-key1, §]
password: |⏎  §
client_secret = "§"
{"accessToken": "§"}
{"refresh_token":"§"}
"{\"password\": \"§\"}"
<password>§</password>
Server=db;User Id=sa;Password=§;Encrypt=true
DefaultEndpointsProtocol=https;AccountName=a;AccountKey=§;EndpointSuffix=x
os.environ["HF_TOKEN"] = "§"
os.environ.setdefault("OPENAI_API_KEY", "§")
key = os.getenv("API_KEY", "§")
API_KEY: str = "§"
client = OpenAI(base_url=url, api_key="§")
login(token="§")
parser.add_argument("--api-key", default="§")
requests.get(url, auth=("someone", "§"))
Authorization: Bearer §
authorization: token §
Proxy-Authorization: Basic §
curl -H "Authorization: Bearer §" localhost
curl -H 'X-API-Key: §' localhost
headers={'Authorization': 'Bearer §'}
[(b'host', b'localhost'), (b'authorization', b'Bearer §')]
Cookie: theme=dark; session=§
PRIVATE-TOKEN: §
Incorrect API key provided: §
the password is §
using bearer § for this call
https://someone:§@example.com/simple
git+https://oauth2:§@example.com/a/b.git@main
pip install --index-url https://__token__:§@example.com/simple x
https://x-access-token:§@github.com/a/b
redis://:§@localhost:6379/0
{"url": "https:\/\/someone:§@example.com\/x"}
next=https%3A%2F%2Fsomeone%3A§%40example.com
https://example.com/f?X-Amz-Signature=§&X-Amz-Expires=60
https://example.com/f?download=§
"GET /v1/models?api_key=§ HTTP/1.1" 200
scp someone:§@example.com:/x .
curl -u someone:§ localhost
curl --user 'someone:§' localhost
skopeo copy --creds someone:§ a b
mysql -u root -p§ db
mysqldump --password=§ db
sshpass -p § ssh h
docker login -u someone -p § example.com
redis-cli -h h -a § ping
huggingface-cli login --token §
machine example.com login someone password §
openssl rsa -passin pass:§
args:⏎  - "--api-key"⏎  - "§"
args:⏎- --hf-token⏎- §⏎- --port
│ api_key │ § │
api_key ............ §
S3_SK=§
**API key**: `§`
{'name': 'API_KEY', 'value': '§'}
mc alias set s3 http://localhost:9000 admin §
echo § | docker login --password-stdin
密码：§
""".replace("\n", "\0")
    .replace("⏎", "\n")
    .strip("\0")
    .split("\0")
)

HARMLESS = (
    r"""
nvidia-curand-cu12==10.3.9.90
no token for Qwen2MoePreTrainedModel or FP8ScaledMMLinearKernel
[pip3] nvidia-cusolver-cu12==11.7.3.90
nvidia-cusparse-cu12      12.5.8.93
[conda] nvidia-cufft-cu12         11.3.3.83                pypi_0    pypi
libcublas                 12.4.5.8             h0_1    conda-forge
site-packages/nvidia_curand_cu12-10.3.9.90.dist-info/RECORD
/usr/lib/libcurand.so.10.3.9.90
Successfully installed nvidia-curand-cu12-10.3.9.90 opencv-python-4.11.0.86
requires tensorrt>=10.0.1.6
{"name": "nvidia-curand-cu12", "version": "10.3.9.90"}
curand version 10.3.9.90
cuDNN 9.1.0.70
Linux-5.15.167.4-microsoft-standard-WSL2-x86_64-with-glibc2.35
Linux-5.10.0-182.0.0.95.oe2203sp3.aarch64
vllm 0.7.4.dev474+g3556a414 torch 2.6.0+cu124 driver 550.54.15
listening on http://0.0.0.0:8000 and 127.0.0.1:8000 and [::1]:8000
netmask 255.255.255.0
commit 9fceb02d0ae598e95dc970b74767f19372d61af8
revision=12fd25f77366fa6b3b4b768ec3050bf629380bac
sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
docker://vllm/vllm-openai:v0.11.0@sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4
git+https://github.com/vllm-project/vllm.git@9fceb02d0ae598e95dc970b74767f19372d61af8
git@github.com:vllm-project/vllm.git
ssh://git@github.com/vllm-project/vllm.git
cache_key=5d41402abc4b2a76b9719d911017c592
request chatcmpl-4f0c1d2e3a4b5c6d7e8f901a2b3c4d5e aborted
id=123e4567-e89b-12d3-a456-426614174000
--max-num-batched-tokens 8192 --tokenizer org/name --tokenizer-mode auto
--max-num-batched-tokens=8192 --max-tokens 16 --long-prefill-token-threshold 2048
--ssl-keyfile /etc/tls/server.key --ssl-certfile /etc/tls/server.crt
--api-key EMPTY
--api-key $VLLM_API_KEY --hf-token ${HF_TOKEN}
--api-key <your key>
--hf-token --trust-remote-code
  --api-key API_KEY [API_KEY ...]
[--hf-token [HF_TOKEN]]
error: argument --api-key: expected at least one argument
TOKENIZERS_PARALLELISM=false
HF_HUB_DISABLE_IMPLICIT_TOKEN=1
VLLM_ENABLE_FUSION_PASS=1
HF_TOKEN_PATH=/run/secrets/hf
RAY_AUTH_MODE=token
PWD=/srv/app
api_key=None, hf_token=None, allow_credentials=False, use_auth_token=True
'api_key': '***', 'hf_token': True
api_key="EMPTY"
{"eos_token": "<|im_end|>", "bos_token": "<s>", "pad_token_id": 2, "boi_token": "<start_of_image>"}
{"num_key_value_heads": 8, "num_experts_per_token": 2, "add_bos_token": true}
Avg prompt throughput: 12.5 tokens/s, time_to_first_token: 0.12345678
SamplingParams(max_tokens=16, stop_token_ids=[2, 7], skip_special_tokens=True)
KeyError: 'model.layers.0.self_attn.qkv_proj.weight'
Missing key: model.layers.10.mlp.down_proj.weight
dispatch key: AutogradCUDA
Unexpected token: identifier
Invalid token: signature has expired
    token=token,
    sha = api.repo_info(repo, token=token).sha
parser.add_argument("--api-key", type=str, help="the key")
IMAGE_TOKEN = "<|image|>"; CACHE_KEY = "position_delta"; export OPENAI_API_KEY=sk-...
    api_key=args.api_key,
    hf_token = os.environ.get("HF_TOKEN")
    password = getpass()
def load(token: str | None = None, api_key: Optional[str] = None):
    headers = {"Authorization": f"Bearer {api_key}"}
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
    if token == self.eos_token:
Set a password for the user, then pass the token to the server.
Bearer authentication is required
use --api-key to protect the server, and the --hf-token flag for gated models
401 Unauthorized: authorization failed
post_grad_custom_post_pass=inductor_pass
hf_overrides={} hf_hub_download hf_config_path
task-scheduler-with-a-long-name disk-pressure-eviction-threshold
secretKeyRef:⏎  name: hf-token-secret⏎  key: token
docker run -u 1000:1000 -p 8000:8000 --user root:root image
mysql -P 3306 -h localhost
python -u script.py
c10::cuda::CUDAError at std::vector<int>::at x[2000::2]
2026-01-02T03:04:05.678 03:04:05 0000:3b:00.0 00000000:3B:00.0
GPU-0 gpu-memory-utilization gpu-operator
y = x@self.weight.T
-----BEGIN OPENSSH PRIVATE KEY----- is how such a file starts
https://docs.vllm.ai/en/latest/usage/troubleshooting.html#hangs
https://example.com/home/pricing/plans
args:⏎- --hf-token⏎- --port⏎- "80"
| api_key | string | The key that clients send |
/usr/lib/python3.12/site-packages/vllm/v1/engine/core.py
/root/.cache/huggingface/hub/models--org--name/snapshots/12fd25f7
""".replace("\n", "\0")
    .replace("⏎", "\n")
    .strip("\0")
    .split("\0")
)


def private_key(label="RSA "):
    """Its lines: the two marks, and the body between them."""
    mark = "-----{} " + label + "PRIVATE" + " KEY-----"
    body = [draw(64, ALNUM + "+/") for _ in range(4)] + [draw(14) + "=="]
    return [mark.format("BEGIN"), *body, mark.format("END")]


def hidden_secrets():
    """Pairs of a text and the secret in it."""
    for token in TOKENS:
        for place in ("got § back", r'"line one\n§\n"', "path/%20§.", "\x1b[31m§\x1b[0m"):
            yield place.replace("§", token), token
    for place in ("Your token (§) was saved", "api_key:\n  §", "- value: §\n  name: API_KEY"):
        secret = "".join(draw(1, string.ascii_uppercase) + draw(2, HEX[6:]) for _ in range(9))
        yield place.replace("§", secret), secret
    for place in PLACES:
        for secret in (
            draw(24),
            "pw" + draw(4, "bcdfg") + "-" + draw(3, "234567") + "x",
            draw(32, HEX),
        ):
            yield place.replace("§", secret), secret
