"""The model of a report whose command does not give it."""

import re
from collections import Counter
from collections.abc import Sequence

from envsnap.reports.sentences import clauses, elected

_HUB = r"(?:https://huggingface\.co/)?"
_PATH = r"(?!-)([\w.~-]{0,200}/[\w./-]{0,200}\w/?)(?![\w./$-]|[\"']? ?\+)"
_KIND = r"(?:[-_. ](?:path|name|id|dir|name_or_path)|URL)?"
_KEY = rf"(?<![\w-])(?:model{_KIND}|(?-i:(?:TARGET_|BASE_)?MODEL_[A-Z]+)|pretrained)"
_SURELY = (  # The surest first.
    r"Starting to load model (\S{1,300}?)\.\.\.|(?:█  model  |\d, serving model) (\S{1,300})",
    r"Repo id must [^\n]{1,200}?: '([^'\n]{1,300})'",
    rf"--model(?:[-_]path)?[\s=\\\"',]{{1,12}}{_HUB}(?!-)"
    r"([\w./~-]{0,200}(?:/|-\d)[\w./-]{1,200})(?![\w./$-])",
    r"(?im)^[\s*|-]{0,8}model *[:：|] {0,8}`?(\w[\w.]*-[\w.-]{1,200})`?(?:[ |]*$| [(—])",
    # A variable, a keyword, a key or a list's item; also with a type, or as a shell's default.
    rf"(?i){_KEY}[\"'*]{{0,2}}(?:: str)? *(?::=|[:：=|])\*{{0,2}} {{0,8}}"
    rf"(?:\$\{{\w+:-)?[\"'`]?{_HUB}{_PATH}",
    r"huggingface\.co/(?!docs|datasets|papers|blog|spaces|api|collections)([\w.-]+/[\w.-]*\w)",
    # A test's other parameters are joined to the id with dashes too.
    r"::test\w+\[((?:[A-Za-z]\w*|\w+-(?:ai|llama|org))/[\w.-]+)\]",
    r"served[-_]model[-_]name\W{1,6}([\w-]+/[\w.-]*\w)(?![\w/.-])",
)
# In a sentence, only a size or a family tells a model's id from a path or a pair of words.
_FAMILIES = (
    r"(?i:qwen|llama|deepseek|glm|gemma|[a-z]+tral|kimi|gpt|phi|minimax|bge|whisper|intern|llava"
    r"|minicpm|all-minilm|all-mpnet|gte-|multilingual-e5|(?:modern|xlm-ro|ro)?berta?-|granite)"
)
_ID = re.compile(
    rf"(?<![a-zA-Z\d/.:_-])(?<!lora-path )(?<!tokenizer )(?![\w-]*\d/)[A-Za-z][\w-]+/"
    r"(?=[\w.]+-)"
    rf"(?:[A-Za-z][\w.-]*[-x]\d+(?:\.\d)?[Bb](?:-[\w.-]*\w)?|{_FAMILIES}[\w.-]*\w)(?![\w/]|\.\w)",
    re.ASCII,
)
_FILE = re.compile(r"\.(?:py|sh|ya?ml|json|jinja|md|txt|log)$")


def named_model(log: str, text: str, prose: Sequence[str]) -> str | None:
    """The one model that the log or the other text gives, or else that the sentences are about."""
    for where in (log, text):
        found = ([m[m.lastindex or 0] for m in re.finditer(p, where[: 2**20])] for p in _SURELY)
        names = [name for name in next(filter(None, found), ()) if not _FILE.search(name)]
        if len({name.lower().rstrip("/") for name in names}) == 1:
            return names[0]
    votes: Counter[str] = Counter()
    for clause in clauses(prose, _ID):
        ids = [name for name in _ID.findall(clause.subject) if not _FILE.search(name)]
        votes.update(dict.fromkeys(ids, clause.votes))
    return elected(votes)
