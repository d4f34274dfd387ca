"""What a request to a language model asks for: its model, its prompt's size and its cap."""

import re
from typing import Any, Final

from limitgate._core.charges import MAX_COUNT
from limitgate._core.errors import BadRequest
from limitgate._core.view import RequestView
from limitgate._request.bodies import Pairs, RequestBody, body_of

_BYTES_PER_TOKEN: Final = 4
#: For an image, a sound or a file, whose length says little about its tokens.
_MEDIA_TOKENS: Final = 1000
_MEDIA_FIELDS: Final = frozenset(("data", "file_data", "image_url", "images", "url"))
_ENCODED: Final = re.compile(r"(?:data:[^,]{0,99},)?[\w+/-]{256}", re.ASCII)

_GEMINI: Final = ("generationConfig", "generation_config")
_CAPS: Final = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "options.num_predict"),
    *(f"{each}.{name}" for each in _GEMINI for name in ("maxOutputTokens", "max_output_tokens")),
)
_CHOICES: Final = (
    *("n", "best_of"),
    *(f"{each}.{name}" for each in _GEMINI for name in ("candidateCount", "candidate_count")),
)
_MODEL_IN_PATH: Final = re.compile(r"/models/([^/:]++):\w++$")


class Call:
    def __init__(self, path: str, body: RequestBody) -> None:
        document, endpoint = body.document(), path.rstrip("/").rpartition("/")[2].lower()
        present = {name.casefold() for name, _ in document}
        #: As the body and the path name it. A server heeds one of them.
        self.models: list[str] = _MODEL_IN_PATH.findall(path)
        if isinstance(model := body.field("model"), str):
            self.models.append(model)
        #: An estimate of the prompt's tokens.
        self.input = _tokens_in(document) or min(body.length // _BYTES_PER_TOKEN, _MEDIA_TOKENS)
        #: The most tokens in each answer, or 0 if there is no cap.
        self.cap = _largest(body, _CAPS, present)
        #: How many answers the model is to write.
        choices = max(1, _largest(body, _CHOICES, present))
        self.answers = 0 if "embed" in endpoint else choices * _prompts(body.field("prompt"))
        #: Whether this is a stream that reports its usage only if the request is changed.
        self.adds_usage = (
            endpoint == "completions"
            and bool(document)
            and body.field("stream") not in (None, False)
            and body.field("stream_options.include_usage", exact_case=True) is not True
        )


def call_of(request: RequestView) -> Call | None:
    """`None` for a request with no body, such as one that lists the models."""
    asks_to_upgrade = "websocket" in (request.header("upgrade") or "").lower()
    if asks_to_upgrade or request.header("sec-websocket-version"):  # HTTP/2 has no Upgrade.
        raise BadRequest("tokens cannot be counted on a WebSocket; use HTTP requests")
    body = body_of(request)
    if body.call is None and (body.document() or body.length):
        body.call = Call(request.path, body)
        if body.call.adds_usage:
            body.set_flag("stream_options", "include_usage")
    call: Call | None = body.call
    return call


def _largest(body: RequestBody, names: tuple[str, ...], present: set[str]) -> int:
    """Each server heeds some of these fields, and ignores the rest."""
    largest = 0
    for name in names:
        if name.partition(".")[0].casefold() in present:
            value = body.field(name, exact_case=True)
            if isinstance(value, str) and value.isdecimal():  # Some servers take these too.
                value = float(value)
            if isinstance(value, int | float) and value > largest:
                largest = int(min(value, MAX_COUNT))
    return largest


def _prompts(prompt: object) -> int:
    """A completion may have a list of prompts. A list of numbers is the tokens of one."""
    return len(prompt) if isinstance(prompt, list) and prompt and type(prompt[0]) is not int else 1


def _tokens_in(document: Pairs) -> int:
    """Nested names count too: in a tool's schema they are text, and in a message its framing."""
    size = 0
    unread: list[tuple[str, Any]] = [pair for pair in document if pair[0] != "model"]
    while unread:
        name, value = unread.pop()
        if type(value) is str:
            if name in _MEDIA_FIELDS and _ENCODED.match(value) and " " not in value:
                size += _MEDIA_TOKENS * _BYTES_PER_TOKEN
            else:
                size += len(value if value.isascii() else value.encode(errors="replace"))
        elif type(value) is tuple:
            size += sum([len(pair[0]) for pair in value])
            unread += value
        elif type(value) is list:
            others = [(name, each) for each in value if type(each) is not int]
            size += (len(value) - len(others)) * _BYTES_PER_TOKEN
            unread += others
    return -(-size // _BYTES_PER_TOKEN)
