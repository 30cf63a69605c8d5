import pytest

from envsnap.engines.variables import OFFLINE_ENV, is_recorded, is_replayed


@pytest.mark.parametrize(
    "name",
    """TOKENIZERS_PARALLELISM VLLM_USE_V1 VLLM_TARGET_DEVICE VLLM_CPU_KVCACHE_SPACE OMP_NUM_THREADS
    NCCL_P2P_DISABLE PYTORCH_CUDA_ALLOC_CONF CUDA_MODULE_LOADING VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE
    VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD VLLM_WORKER_MULTIPROC_METHOD MAX_JOBS
    VLLM_TOOL_PARSE_REGEX_TIMEOUT_SECONDS NCCL_NET_GDR_LEVEL""".split(),  # noqa: SIM905
)
def test_r2_harmless_settings_are_recorded_and_replayed(name):
    assert (is_recorded(name), is_replayed(name)) == (True, True)


@pytest.mark.parametrize(
    "name",
    """HF_TOKEN HF_HUB_AUTHTOKEN VLLM_API_KEY RAY_AUTH_TOKEN RAY_REDIS_PASSWORD NVIDIA_API_KEY
    VLLM_S3_ACCESS_KEY_ID VLLM_CLIENTSECRET AWS_SECRET_ACCESS_KEY MY_SETTING HOME SSH_AUTH_SOCK
    VLLM_A=B VLLM_*""".split(),  # noqa: SIM905
)
def test_r2_secret_looking_and_unlisted_names_are_not_recorded(name):
    assert (is_recorded(name), is_replayed(name)) == (False, False)


@pytest.mark.parametrize(
    "name",
    """LD_PRELOAD LD_LIBRARY_PATH PYTHONPATH PYTHONSTARTUP PATH UV_INDEX_URL PIP_INDEX_URL
    https_proxy HF_ENDPOINT HF_HOME HF_HUB_CACHE VLLM_USAGE_STATS_SERVER RAY_ADDRESS VLLM_HOST_IP
    VLLM_LOGGING_CONFIG_PATH VLLM_NCCL_SO_PATH VLLM_CUDART_SO_PATH VLLM_RUST_FRONTEND_PATH
    VLLM_CUDA_COMPATIBILITY_PATH VLLM_ALLOW_INSECURE_SERIALIZATION VLLM_PLUGINS VLLM_CACHE_ROOT
    NCCL_NET_PLUGIN CUDA_INJECTION64_PATH TRITON_CACHE_MANAGER TRITON_CACHE_DIR CUDA_HOME
    NVIDIA_VISIBLE_DEVICES OPENSSL_CONF OMP_TOOL_LIBRARIES CUDA_NVCC_FLAGS""".split(),  # noqa: SIM905
)
def test_m10_code_places_and_endpoints_are_never_replayed(name):
    assert not is_replayed(name)


def test_m12_a_bundle_cannot_turn_the_network_features_back_on():
    assert OFFLINE_ENV["HF_HUB_OFFLINE"] == OFFLINE_ENV["VLLM_NO_USAGE_STATS"] == "1"
    assert not any(map(is_replayed, OFFLINE_ENV))
