"""Cases for the findings that go by an error's words alone, each beside its nearest innocent."""

from tests.diagnose.cases.build import fails, on_error

# The id, an error that it fits, words of its advice, and a like error that it does not fit.
_BY_WORDS = """
source-build-failed | RuntimeError: Unknown runtime environment | wheel
  | subprocess.CalledProcessError: Command '['cmake', '--version']' returned 1.
no-matching-wheel | OSError: No matching distribution found for torch==9 | Python version
  | KeyError: No matching adapter found
requirements-unsolvable | OSError: ResolutionImpossible: see the help | clean environment
  | ValueError: the resolution is impossible to decode
cuda-toolkit-missing | RuntimeError: Could not find nvcc at /usr/local/cuda | CUDA_HOME
  | RuntimeError: nvcc exited with status 2
cuda-toolkit-too-old | E.PTXASError: Value 'sm_121a' is not defined for option 'gpu-name' | PTXAS
  | E.PTXASError: Value 'x' is not defined for option 'opt-level'
ninja-missing | FileNotFoundError: [Errno 2] No such file or directory: 'ninja' | install ninja
  | FileNotFoundError: [Errno 2] No such file or directory: 'build.ninja'
kernel-build-failed | RuntimeError: Ninja build failed. Ninja output | first error
  | RuntimeError: Ninja is required to load C++ extensions
kernel-package-mismatch | RuntimeError: flashinfer-cubin 1 does not match flashinfer version | asks
  | RuntimeError: dtype does not match flashinfer version's plan
extra-missing | ImportError: Please install vllm[audio] for audio support | same environment
  | ImportError: Please install vllm first
compiled-extension-missing | ModuleNotFoundError: No module named 'vllm._C' | PRECOMPILED
  | ModuleNotFoundError: No module named 'vllm.worker'
kernel-given-cpu-tensors | NotImplementedError: Could not run '_C::a' from the 'CPU' backend | CPUs
  | NotImplementedError: Could not run 'aten::a' from the 'CPU' backend
gpu-out-of-memory | RuntimeError: NCCL error: Failed to CUDA calloc 512 bytes | memory
  | RuntimeError: Failed to CUDA host alloc 512 bytes
checkpoint-mismatch | KeyError: 'layers.0.mlp.up_proj.deq_scale' | --quantization ascend
  | KeyError: 'deq_scale'
model-takes-only-text | ValueError: a/b is not a multimodal model | Send only text
  | ValueError: a/b is not a pooling model
lora-not-enabled | AttributeError: 'GPUModelRunner' object has no attribute 'lora_manager' | enable
  | AttributeError: 'Mine' object has no attribute 'lora_manager'
system-library-missing | ImportError: libwren.so.0: cannot open shared object file | provides it
  | OSError: wren.json: cannot open file
cuda-init-before-fork | RuntimeError: Cannot re-initialize NPU in forked subprocess | spawn
  | RuntimeError: Cannot re-initialize the pool
ray-cluster-unsuitable | ValueError: Waiting for creating a placement group of specs | ray status
  | ValueError: Waiting for a placement
model-files-damaged | ValueError: error for ModelConfig: Expecting value: line 1 column 1 | Git LFS
  | E.JSONDecodeError: Expecting value: line 1 column 1
numpy-2-incompatible | ValueError: numpy.dtype size changed | Upgrade
  | ValueError: numpy.dtype is not understood
system-libraries-too-old | ImportError: libc.so.6: version `GLIBC_2.38' not found | distribution
  | ImportError: libfoo.so: version `FOO_2' not found
disk-full | OSError: [Errno 122] Disk quota exceeded: '/h/.cache/x' | VLLM_CACHE_ROOT
  | OSError: [Errno 28] No space left on device: '/dev/shm/psm_1'
too-many-open-files | OSError: [Errno 24] Too many open files | ulimit -n
  | ValueError: Too many files in the request
host-out-of-memory | OSError: [Errno 12] Cannot allocate memory | RAM
  | ImportError: libgomp.so.1: cannot allocate memory in static TLS block
cpu-instruction-missing | OSError: Illegal instruction (core dumped) | cpuinfo
  | RuntimeError: CUDA error: an illegal instruction was encountered
fabric-manager-down | RuntimeError: Error 802: system not yet initialized | fabricmanager
  | AssertionError: the group is not yet initialized
gpu-named-by-uuid | ValueError: invalid literal for int() with base 10: 'MIG-1f' | index
  | ValueError: invalid literal for int() with base 10: 'auto'
certificate-not-trusted | ssl.SSLError: [SSL: CERTIFICATE_VERIFY_FAILED] no | SSL_CERT_FILE
  | ssl.SSLError: [SSL: WRONG_VERSION_NUMBER] no
user-has-no-name | KeyError: 'getpwuid(): uid not found: 1001' | USER
  | KeyError: 'uid'
main-guard-missing | RuntimeError: An attempt has been made to start a new process before | __main__
  | AssertionError: daemonic processes are not allowed to have children
vocabulary-download-failed | E.HarmonyError: error downloading or loading vocab file | TIKTOKEN
  | E.HarmonyError: Unexpected token 12 while expecting start token
model-files-damaged | E.SafetensorError: Error while deserializing header: short | again
  | E.SafetensorError: File does not contain tensor a.b
model-files-missing | RuntimeError: Cannot find any model weights with `/m` | snapshots/
  | ValueError: Cannot find any adapter named x
remote-code-not-trusted | ValueError: a/b contains custom code which must be executed | trust
  | TypeError: got an unexpected keyword argument 'trust_remote_code'
prompt-too-long | ValueError: max_tokens must be at least 1, got -212. | --max-model-len
  | ValueError: max_tokens must be at least 1, got 0.
chat-template-missing | ValueError: default chat template is no longer allowed | --chat-template
  | ValueError: The chat template has a syntax error
chat-template-refused | E.TemplateError: Conversation roles must alternate user/assistant | roles
  | E.TemplateError: 'tools' is undefined
schema-unsupported | ValueError: schema contains features not supported by xgrammar. | backend
  | ValueError: schema is not valid JSON
tool-calling-off | ValueError: "auto" tool choice requires --enable-auto-tool-choice | parser
  | ValueError: The named tool choice does not match any tool
model-name-unknown | E.NotFoundError: The model `gpt-4` does not exist. | /v1/models
  | E.NotFoundError: The file `a` does not exist.
too-many-media-items | ValueError: At most 1 image(s) may be provided in one prompt. | --limit-mm
  | ValueError: At most 20 logprobs can be asked for
media-placeholders-mismatch | ValueError: assign 5 multimodal tokens to 7 placeholders | template
  | ValueError: multimodal tokens are not supported
lora-rank-too-high | ValueError: LoRA rank 64 is greater than max_lora_rank 16. | --max-lora-rank
  | ValueError: max_cpu_loras (1) must be >= max_loras (4)
tp-splits-quantized-weights | ValueError: is not aligned with the quantized weight shape | lower
  | ValueError: the buffer is not aligned to 16 bytes
quantization-flag-mismatch | ValueError: Cannot find the config file for awq | Leave it out
  | ValueError: Found multiple config files for awq
quantization-unsupported | E.NotImplementedError: No NvFp4 MoE backend supports it | another quant
  | E.NotImplementedError: No Unquantized MoE backend supports it
system-library-missing | ImportError: libnuma.so.1: cannot open shared object file | libnuma1
  | ImportError: libnuma.so.1: invalid ELF header
cuda-library-mismatch | ImportError: libtorch_cuda.so: cannot open shared object | imports last
  | ImportError: libtorch_cpu.so: cannot open shared object
transformers-mismatch | ValueError: Tokenizer class TokenizersBackend does not exist | Upgrade
  | ValueError: Tokenizer class WrenTokenizer does not exist
nan-in-output | ValueError: Out of range float values are not JSON compliant: nan | float32
  | ValueError: Out of range float values are not JSON compliant: -inf
dtype-unsupported | ValueError: The model type 'g' does not support float16. | --dtype
  | ValueError: the kernel does not support float16 KV cache
attention-backend-unsuitable | ValueError: No valid attention backend found | --attention-backend
  | ValueError: No valid tokenizer backend found
engine-version-forced | NotImplementedError: VLLM_USE_V1=1 is not supported with x. | Unset
  | ValueError: Using V1 LLMEngine, but envs.VLLM_USE_V1=False.
ray-cluster-unsuitable | ValueError: Cannot provide a placement group of [] | ray status
  | ValueError: the placement group was removed
triton-shared-memory | E.OutOfResources: out of resource: shared memory, Required: 9 | neither
  | E.OutOfResources: out of resource: threads, Required: 9
triton-compile-failed | RuntimeError: PassManager::run failed | --dtype
  | RuntimeError: Manager::run failed
device-side-assert | RuntimeError: CUDA error: device-side assert triggered | vocabulary
  | RuntimeError: CUDA error: x. Compile with DSA to enable device-side assertions.
gpu-kernel-fault | RuntimeError: CUDA error: an illegal memory access | CUDA_LAUNCH_BLOCKING=1
  | RuntimeError: CUDA error: out of memory
gpu-library-failed | RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED | LD_LIBRARY_PATH
  | RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED
cuda-graph-capture-failed | RuntimeError: not permitted when stream is capturing | --enforce-eager
  | RuntimeError: operation not permitted
dtype-mismatch | RuntimeError: must have the same dtype, but got Half and BFloat16 | --dtype
  | RuntimeError: must have the same dtype, but got Long and BFloat16
nan-in-output | RuntimeError: probability tensor contains either `inf`, `nan` or 0 | float32
  | RuntimeError: probability tensor has the wrong shape
peer-access-failed | RuntimeError: peer access is not supported between these | all-reduce
  | RuntimeError: peer access is already enabled
collective-timed-out | E.DistBackendError: Watchdog caught collective operation timeout | rank's
  | E.DistBackendError: watchdog thread terminated with an illegal memory access
nccl-failed | RuntimeError: NCCL error: unhandled system error | NCCL_DEBUG=INFO
  | RuntimeError: NCCL error: Cuda failure 2 'out of memory'
ranks-did-not-meet | E.DistStoreError: Timed out after 601 seconds waiting for clients | IFNAME
  | TimeoutError: Timed out after 601 seconds waiting for the lock
start-timed-out | TimeoutError: Timed out waiting for engine core processes to start. | READY
  | TimeoutError: Timed out waiting for engine core processes to stop.
worker-timed-out | TimeoutError: RPC call to execute_model timed out. | EXECUTE_MODEL_TIMEOUT
  | RuntimeError: RPC call to execute_model failed.
engine-step-timed-out | TimeoutError: No heartbeat received from MQLLMEngine | --stall
  | TimeoutError: No heartbeat received from the client
kv-cache-exhausted | RuntimeError: Decode out of memory. Try to lower | --max-num-seqs
  | torch.OutOfMemoryError: CUDA out of memory.
request-invalid | E.ValidationError: 3 validation errors for ChatCompletionRequest | fields
  | E.ValidationError: 1 validation error for ChatCompletionResponse
network-interface-unknown | RuntimeError: Unable to find address for: ib0 | GLOO_SOCKET_IFNAME
  | RuntimeError: Unable to find a kernel for: ib0
gpu-call-failed | RuntimeError: HIP error: invalid argument | AMD_SERIALIZE_KERNEL
  | RuntimeError: HIP error: out of memory
checkpoint-mismatch | KeyError: 'model.layers.4.gate.g_idx' | quantization
  | KeyError: 'model.layers.4.self_attn.attn'
model-not-found | E.HFValidationError: Repo id must be in the form 'a/b': '/m/x' | mounted
  | E.HFValidationError: Revision must be a string
model-not-found | E.GatedRepoError: 401 Cannot access gated repo for url | Accept its terms
  | E.HfHubHTTPError: 416 Client Error
model-not-found | E.RepositoryNotFoundError: If it is a private or gated repo, log in | the name
  | E.EntryNotFoundError: 404 Client Error
proxy-in-the-way | ValueError: Unknown scheme for proxy URL | all_proxy
  | AssertionError: res=<Response [502]>
module-missing | ModuleNotFoundError: No module named 'vllm' | pip install vllm
  | ModuleNotFoundError: No module named 'a.b'; 'a' is not a package
module-missing | ModuleNotFoundError: No module named 'cupy' | provides cupy
  | ModuleNotFoundError: No module named 'cupy.cuda'
package-api-mismatch | ImportError: cannot import name 'A' from 'outlines.fsm' | lib and outlines
  | ImportError: cannot import name 'A' from 'typing'
model-files-unexpected | AttributeError: 'XConfig' object has no attribute 'hidden_size' | bug
  | AttributeError: 'PoolerConfig' object has no attribute 'norm'
only-the-clients-error | openai.APIConnectionError: Connection error. | server's log
  | ConnectionRefusedError: [Errno 111] Connection refused
architecture-unsupported | ValueError: X was supported in vLLM until v0.9.2, and is | vLLM 0.9.2,
  | ValueError: These image formats are not supported for now
gpu-arch-unsupported | RuntimeError: HIP error: invalid device function | made for
  | RuntimeError: HIP error: invalid argument
gpu-out-of-memory | RuntimeError: CUDA Error: out of memory at cumem_allocator.cpp | batches
  | RuntimeError: CUDA Error: invalid argument at cumem_allocator.cpp
gpu-memory-in-use | AssertionError: Error in memory profiling. Initial free | other process
  | AssertionError: Error in profiling
gpu-index-invalid | RuntimeError: CUDA error: invalid device ordinal | CUDA_VISIBLE_DEVICES
  | RuntimeError: CUDA error: invalid device context
port-in-use | E.DistNetworkError: port: 29500, name: EADDRINUSE | among themselves
  | E.DistNetworkError: port: 29500, name: EACCES
transformers-mismatch | ValueError: 'aimv2' is already used by a Transformers config | <4.54
  | ValueError: 'aimv2' is already used by another adapter
source-has-no-version | LookupError: setuptools-scm was unable to detect version | PRETEND
  | LookupError: setuptools was unable to detect a package
cuda-toolkit-mismatch | OSError: The detected CUDA version (9) mismatches the version | CUDA_HOME
  | OSError: The detected CUDA version (12.1) has a minor version mismatch
kernel-build-failed | E.CalledProcessError: Command '['/bin/gcc', '/t/cuda_utils.c']' | python3-dev
  | E.CalledProcessError: Command '['/bin/gcc', 'mine.c']'
kernel-cache-damaged | OSError: /c/torch_extensions/p/x.so: cannot open shared object | local disk
  | OSError: /c/torch/x.so: cannot open shared object
kernel-package-mismatch | TypeError: Mismatched number of arguments when calling: f | jit-cache
  | TypeError: Mismatched number of images
torch-too-old | ValueError: infer_schema(func): Parameter a has unsupported type list[int] | pins
  | ValueError: infer_schema(func): Parameter a has unsupported type Wren
python-too-old | TypeError: 'type' object is not subscriptable | newer Python
  | TypeError: 'NoneType' object is not subscriptable
windows-unsupported | ModuleNotFoundError: No module named 'resource' | WSL
  | ModuleNotFoundError: No module named 'resources'
compiled-extension-missing | RuntimeError: operator _C::wren_gemm does not exist | another quant
  | RuntimeError: operator mine::wren_gemm does not exist
too-many-threads | RuntimeError: can't start new thread | ulimit -u
  | RuntimeError: threads can only be started once
address-not-local | zmq.error.ZMQError: Cannot assign requested address | ip -brief
  | OSError: [Errno 99] Cannot assign requested address
engine-in-daemon-process | AssertionError: daemonic processes are not allowed to have children
  | that is no daemon
  | AssertionError: can only join a child process
gguf-unsupported | ValueError: GGUF model with architecture wren is not supported yet. | safetensors
  | ValueError: GGUF magic invalid
mistral-formats-mixed | AttributeError: 'MistralTokenizer' object has no attribute | one format
  | AttributeError: 'WrenTokenizer' object has no attribute
mkl-threading-conflict | OSError: MKL_THREADING_LAYER=INTEL is incompatible with libgomp | =GNU
  | OSError: MKL is not available
request-invalid | E.BadRequestError: 1 validation error for Tool | fields
  | E.BadRequestError: 1 validation error for RerankResponse score
request-invalid | TypeError: Completions.create() got an unexpected keyword argument | extra_body
  | TypeError: Wren.create() got an unexpected keyword argument
lora-unsupported | ValueError: WrenForCausalLM does not support LoRA yet. | merge_and_unload
  | ValueError: LoRA is not enabled
chat-template-missing | ValueError: chat template string (a) appears path-like | absolute path
  | ValueError: chat template string is empty
chat-template-failed | E.UndefinedError: 'dict object' has no attribute 'name' | tool calls
  | AttributeError: 'dict' object has no attribute 'name'
harmony-not-followed | E.HarmonyError: Token 5 while expecting start token 200006 | ignore_eos
  | E.HarmonyError: Unknown encoding
model-task-unsupported | ValueError: The model does not support Embeddings API | --convert embed
  | ValueError: The model does not support sleep
token-out-of-vocabulary | ValueError: Token id 99 is out of vocabulary | own tokenizer
  | ValueError: Token id 99 is a special token
media-processor-failed | ValueError: Failed to apply WrenProcessor on data={} | transformers
  | ValueError: Failed to apply the patch on data
benchmark-request-failed | ValueError: Initial test run failed - Error: Not Found | endpoint
  | ValueError: The test run failed
pipeline-parallel-unsupported | AttributeError: 'PPMissingLayer' object has no attribute | tensor
  | AttributeError: 'WrenLayer' object has no attribute 'mlp'
cutlass-failed | RuntimeError: Error Internal | earlier kernel
  | RuntimeError: Internal error
attention-workspace-full | RuntimeError: Failed to allocate memory for batch_tmp | BUFFER_SIZE
  | RuntimeError: Failed to allocate memory for the table
compiled-graph-mismatch | AssertionError: expected size 3==4, stride 1==1 at dim=0 | COMPILE_CACHE=1
  | AssertionError: expected size 3, got 4
gpu-init-failed | RuntimeError: CUDA unknown error - this may be due to | torch alone
  | RuntimeError: unknown error
npu-call-failed | RuntimeError: a.ts:1 NPU function error: call aclnnCat | ASCEND_LAUNCH_BLOCKING=1
  | RuntimeError: NPU out of memory.
gpu-index-invalid | RuntimeError: HIP error: invalid device ordinal | rocm-smi
  | RuntimeError: HIP error: invalid device context
ranks-out-of-step | RuntimeError: Detected mismatch between collectives on ranks. | same release
  | RuntimeError: Detected mismatch between shapes
start-stuck | TimeoutError: Waiting for 1 local, 0 remote core engine proc(s) to start. | --stall
  | TimeoutError: Waiting for 1 local file
worker-timed-out | E.RayChannelTimeoutError: Timed out waiting for object | RAY_CGRAPH_get_timeout
  | E.RayChannelError: Channel closed.
kv-cache-miscounted | ValueError: pool memory leak detected! total=8 | --disable-radix-cache
  | ValueError: no memory leak was detected
tokenizer-used-twice | RuntimeError: Already borrowed | concurrent
  | RuntimeError: Already running
media-cache-out-of-step | AssertionError: Expected a cached item for mm_hash='a' | cache-gb 0
  | AssertionError: Expected a cached block
torch-lacks-gpu | AssertionError: Torch not compiled with CUDA enabled | reinstall torch
  | AssertionError: Torch not compiled with XPU enabled
gpu-arch-unsupported | RuntimeError: Only SM90 and SM100 are supported | leave the choice
  | RuntimeError: Only SMALL sizes are supported
model-not-found | E.HFValidationError: Repo id must be in the form 'a/b': 's3://a/b' | runai
  | OSError: s3://a/b is slow
flag-refused | TypeError: EngineArgs.__init__() got an unexpected keyword argument 'a' | renamed
  | TypeError: MyArgs.__init__() got an unexpected keyword argument 'a'
cuda-library-mismatch | ImportError: a.so: undefined symbol: cuGreenCtxCreate | Upgrade the driver
  | ImportError: a.so: undefined symbol: curl_easy_init
"""


def _by_words():
    for row in _BY_WORDS.replace("\n  |", " |").strip().splitlines():
        name, error, says, innocent = row.split(" | ")
        yield on_error(name, error, says, fails(innocent), facts={"engine.name": "vllm"})


CASES = list(_by_words())
