"""The `refusal` of a policy or a file: the response to a request that is over its limit."""

import re
from http import HTTPStatus

from limitgate._config.form import Faults, Field, Form, kind
from limitgate._config.quoting import shown, suggestion
from limitgate._config.values import text, whole_number
from limitgate._core.errors import PolicyError

MAX_BODY_LENGTH = 65_536
PLACEHOLDERS = ("retry_after", "limit", "policy")

_error_status = whole_number(400, 599)


@kind(**_error_status.schema or {})
def _status(value: object) -> int:
    if (status := _error_status.read(value)) not in list(HTTPStatus):
        raise PolicyError(f"{status} is not a registered status; write one such as 429 or 503")
    return status


@kind(type="string", examples=["text/html", "application/json"])
def _content_type(value: object) -> str:
    read = text(value, "text/html")
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+ *(;[ -~]*)?", read, re.ASCII):
        raise PolicyError(f'{shown(value)} is not a media type; write one such as "text/html"')
    is_bare_text = read.lower().startswith("text/") and ";" not in read
    return f"{read}; charset=utf-8" if is_bare_text else read


@kind(type="string", maxLength=MAX_BODY_LENGTH)
def _body(value: object) -> str:
    if not isinstance(value, str) or re.search(r"[\ud800-\udfff]", value):
        raise PolicyError(f"{shown(value)} is not text; write the whole body as one string")
    if len(value) > MAX_BODY_LENGTH:
        raise PolicyError(f"this is too long; keep to {MAX_BODY_LENGTH:,} characters")
    for name in re.findall(r"(?<![${])\{([A-Za-z_-]+)\}", value):
        remedy = suggestion(name, PLACEHOLDERS)
        if name not in PLACEHOLDERS and remedy.startswith("did you mean"):
            raise PolicyError(f"{shown(name)} is not a placeholder; {remedy}")
    return str(value)


class Refusal(Form):
    example = '{"status": 503, "content_type": "text/html", "body": "Back in {retry_after} s"}'

    status: Field[int | None, int | None] = Field(_status, "429 by default.", default=None)
    content_type: Field[str | None, str | None] = Field(
        _content_type, "The body's media type; plain text by default.", default=None
    )
    body: Field[str | None, str | None] = Field(
        _body, "The body, in which {retry_after}, {limit} and {policy} are filled in.", default=None
    )

    def cross_check(self, faults: Faults) -> None:
        if self.content_type and self.body is None and not faults:
            faults.add("content_type", 'this describes a body; add "body", or remove it')

    def over(self, other: "Refusal | None") -> "Refusal":
        """This refusal, with the status or the body that it leaves out taken from another."""
        if other is None:
            return self
        return (other if self.body is None else self).changed(status=self.status or other.status)
