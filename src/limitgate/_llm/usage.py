"""The tokens of one call, from the counts that any maker's API reports."""

from typing import Any, NamedTuple

from limitgate._core.charges import MAX_COUNT

_INPUT = ("prompt_tokens", "input_tokens", "promptTokenCount", "prompt_eval_count")
_OUTPUT = ("completion_tokens", "output_tokens", "candidatesTokenCount", "eval_count")
_TOTAL = ("total_tokens", "totalTokenCount")


class Usage(NamedTuple):
    """Each token is in just one of these."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0


def usage_of(reported: dict[str, Any]) -> Usage | None:
    """From a usage object, or Ollama's counts. `None` if it holds no count of tokens."""
    details = reported.get("prompt_tokens_details") or reported.get("input_tokens_details")
    fields = details | reported if isinstance(details, dict) else reported
    counts = {
        name: value
        for name, value in fields.items()
        if type(value) is int and 0 <= value < MAX_COUNT
    }

    def first(*names: str) -> int:
        for name in names:
            if name in counts:
                return counts[name]
        return 0

    if counts.keys().isdisjoint((*_INPUT, *_OUTPUT, *_TOTAL)):
        return None
    prompt = first(*_INPUT) + first("toolUsePromptTokenCount")
    cached = first("cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount")
    written = first("cache_write_tokens", "cache_creation_input_tokens")
    if "input_tokens" in counts and not details and "total_tokens" not in counts:
        prompt += cached + written  # Anthropic alone leaves these out of its input.
    # Some servers count reasoning only in the total.
    output = max(first(*_OUTPUT) + first("thoughtsTokenCount"), first(*_TOTAL) - prompt)
    cached = min(cached, prompt)
    written = min(written, prompt - cached)
    return Usage(prompt - cached - written, output, cached, written)
