"""Errors that one request causes."""

from envsnap.diagnose import links
from envsnap.diagnose.known_errors.row import KnownError

_CHECKS_REQUESTS = links.sources("renderers/base.py", "managers/tokenizer_manager.py")
_TEMPLATES = links.transformers("utils/chat_template_utils.py")

ROWS = (
    KnownError(
        "prompt-too-long",
        "A prompt, with the answer that it asks for, is longer than the context",
        "Shorten the prompt or lower max_tokens, or raise {context} if the model allows it.",
        says=(
            *("maximum context length is", "exceeds the model's maximum context length"),
            *("is longer than the maximum model length", "is longer than the model's context"),
            *("is longer than max_model_len", "is too long to fit into the model"),
            *("'max_completion_tokens' is too large", "Please reduce the length of the"),
        ),
        link=links.sources("renderers/params.py", "managers/tokenizer_manager.py"),
    ),
    KnownError(
        "prompt-too-long",
        "max_tokens is negative, as it becomes when a prompt is longer than the context",
        "Unless the client sent that number, it is the context's length less the prompt's: "
        "shorten the prompt, or raise {context} if the model allows it.",
        says=("max_tokens must be at least 1, got -",),
        link=links.source("entrypoints/serve/utils/api_utils.py"),
    ),
    KnownError(
        "chat-template-missing",
        "The model has no chat template",
        "Pass one with --chat-template, use the model's instruct variant, or call /v1/completions.",
        says=("default chat template is no longer allowed", "tokenizer.chat_template is not set"),
        link=links.ByEngine(links.source("renderers/hf.py"), links.ARGUMENTS.sglang),
    ),
    KnownError(
        "chat-template-missing",
        "The chat template is named as a file that is not there",
        "Give --chat-template the absolute path of a Jinja file, mounted if in a container. Leave "
        "it out for the model's own template.",
        says=("chat template string ... appears path-like",),
        link=links.source("entrypoints/chat_utils.py", "0.9.2"),
    ),
    KnownError(
        "chat-template-refused",
        "The model's chat template refuses this order or kind of messages",
        "Send the roles as the error says. If a system message is refused, put its text inside "
        "the first user message.",
        says=(
            *("roles must alternate", "System role not supported", "System message must be at"),
            "No user query found in messages",
        ),
        link=_TEMPLATES,
    ),
    KnownError(
        "chat-template-failed",
        "The chat template expects the messages or tools in another shape than it was given",
        "Compare the request's tools, tool calls and content with what the model's template reads, "
        "or pass a template that suits them with --chat-template.",
        says=("UndefinedError: ' ... object' has no attribute", "get item pairs from a mapping"),
        link=_TEMPLATES,
    ),
    KnownError(
        "harmony-not-followed",
        "The tokens of gpt-oss did not follow its Harmony format, so they could not be parsed",
        "Download the model's newest revision, and send no ignore_eos. Where the model itself "
        "strays, only a retry or a release with a more lenient parser helps.",
        says=("while expecting start token 200006", "tokens remaining in message header"),
        link=links.thread("issues/22519"),
    ),
    KnownError(
        "schema-unsupported",
        "The structured-output backend cannot compile this schema, grammar or pattern",
        "Correct or simplify it, or choose another backend with {grammar}.",
        says=(
            *("features not supported by xgrammar", "features not supported by guidance"),
            *("EBNF parse error", "Regex parsing error at", "json_schema_converter.cc"),
        ),
        link=links.sources(
            "v1/structured_output/backend_xgrammar.py", "constrained/xgrammar_backend.py"
        ),
    ),
    KnownError(
        "tool-calling-off",
        "A request leaves the choice of tool to the model, and the server is not set up for that",
        "Start it with --enable-auto-tool-choice and the --tool-call-parser for this model.",
        says=("tool choice requires --enable-auto-tool-choice", "tool-choice requires --tool-call"),
        link=links.source("renderers/online_renderer.py"),
    ),
    KnownError(
        "request-invalid",
        "The request has fields or values that this release's API does not take",
        "Correct the fields that the error lists, or upgrade the server if the client is newer.",
        says=(
            *("validation error ... for ... CompletionRequest", "'loc': ('body'"),
            "BadRequestError: ... validation error",
        ),
        unless=tuple(f"Response{end}" for end in (" ", "\n", "\\n")),  # The server's own answer.
        link=links.ByEngine(
            links.manual("serving/online_serving"), links.sglang("entrypoints/openai/protocol.py")
        ),
    ),
    KnownError(
        "request-invalid",
        "OpenAI's client takes only the parameters of OpenAI's own API",
        "Pass those of the engine in extra_body, as in extra_body=dict(top_k=20).",
        says=("Completions.create() got an unexpected keyword argument",),
        link=links.manual("serving/online_serving/openai_compatible_server"),
    ),
    KnownError(
        "model-name-unknown",
        "The request names a model that the server does not serve",
        "Use a name that GET /v1/models lists, or set it with --served-model-name.",
        says=("The model ` ... ` does not exist",),
        link=links.source("entrypoints/serve/engine/serving.py"),
    ),
    KnownError(
        "model-task-unsupported",
        "The model, as it was loaded, does not do this kind of task",
        "Call the API of the model's own task, or use a model for this one. {other_task} loads "
        "a model as one that embeds, where its architecture allows that.",
        says=(
            *("The model does not support ... API", "This model does not support the ' ... ' task"),
            "does not appear to be an embedding model",
        ),
        link=links.ByEngine(links.manual("models/pooling_models"), _CHECKS_REQUESTS.sglang),
    ),
    KnownError(
        "token-out-of-vocabulary",
        "A prompt has a token id that the vocabulary does not have",
        "Tokenize with this model's own tokenizer, or send text in place of ids.",
        says=("Token id ... is out of vocabulary",),
        link=_CHECKS_REQUESTS,
    ),
    KnownError(
        "model-takes-only-text",
        "A request holds an image, video or clip, and the model was loaded as one for text",
        "Send only text. If the checkpoint does take media, check `architectures` in its "
        "config.json, and that this release lists it as multimodal.",
        says=("is not a multimodal model",),
        link=links.source("multimodal/registry.py"),
    ),
    KnownError(
        "too-many-media-items",
        "A prompt has more images, videos or clips than the server allows",
        "Send fewer, or raise --limit-mm-per-prompt for that kind if the model takes more.",
        says=("At most ... may be provided in one", "in `--limit-mm-per-prompt`, but"),
        link=links.source("multimodal/processing/context.py"),
    ),
    KnownError(
        "media-placeholders-mismatch",
        "The prompt's placeholder tokens do not match its images, videos or audio",
        "Build the prompt with the model's chat template, with one placeholder for each item and "
        "none in the text, and do not cut it short. If it is built so, the model's processor and "
        "the engine disagree, which is a bug: report it with the input.",
        says=(
            *("multimodal tokens to ... placeholders", "image tokens to ... placeholders"),
            "Expected there to be ... prompt ... corresponding to",
            *("Failed to apply prompt replacement", "Insufficient multimodal embedding length"),
            "tokens found than corresponding data",
        ),
        link=links.sources("multimodal/processing/processor.py", "managers/mm_utils.py"),
    ),
    KnownError(
        "media-processor-failed",
        "The model's processor, from transformers, failed on an image, video or clip",
        "The error before this one in the server's log says why. If every input fails, as at the "
        "start, check that transformers is a version that the engine and the model support.",
        says=("Failed to apply ... Processor ... on data=",),
        link=links.source("multimodal/processing/context.py"),
    ),
    KnownError(
        "benchmark-request-failed",
        "The benchmark's first request failed, and the end of the error is the server's answer",
        "Check that the server is ready at that host, port and endpoint, with no proxy between, "
        "and that it serves the model by that name. Its log has the reason.",
        says=("Initial test run failed",),
        link=links.ByEngine(
            links.source("benchmarks/serve.py"),
            links.file_of("sgl-project/sglang", "0.5.4", "python/sglang/bench_serving.py"),
        ),
    ),
)
