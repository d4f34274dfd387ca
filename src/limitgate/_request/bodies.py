"""The fields of a request's body, in JSON or a form.

A body is read at least as leniently as the apps behind us read it: whatever its declared type, in
any letter case, and with anything after its end. Otherwise a client could show the app a field
that no policy sees.
"""

import json
import re
import unicodedata
from typing import Any, Final

from limitgate._config.http import Source
from limitgate._core.errors import BadRequest, BodyNeeded, BodyRefused
from limitgate._core.view import DescribedRequest, RequestView, percent_decoded
from limitgate._request.sources import Reader

#: A JSON object or a form: its names and values, in order and with any repeats.
Pairs = tuple[tuple[str, Any], ...]

# A parsed value takes many times the memory of its text.
_MAX_JSON_VALUES: Final = 1_000_000
_MAX_FORM_FIELDS: Final = 10_000
_LONGEST_NAME: Final = 1000

_AS_PAIRS: Final = json.JSONDecoder(object_pairs_hook=tuple, strict=False)
_AS_DICTS: Final = json.JSONDecoder(strict=False)
_OBJECT_START: Final = re.compile(rb"[\0\s\xbb\xbf\xef\xfe\xff]*+\{")
_BOUNDARY: Final = re.compile(r'(?i);\s*+boundary\s*+=\s*+(?:"([^"]+)"|([^;\s]+))')
_BLANK_LINE: Final = re.compile(rb"\n\r?\n")
_PART_NAME: Final = re.compile(rb"(?i);\s*+name\*?\s*+=\s*+\"?(?:[\w-]++'\w*+')?([^\";\r\n]*+)")


class RequestBody:
    """Is parsed when first asked. One that could not be read has a `refusal` in its place."""

    def __init__(self, data: bytes, content_type: str, refusal: BodyRefused | None = None) -> None:
        self.data, self.length = data, len(data)
        self._content_type = content_type
        self._refusal = refusal
        #: What `_llm` has made of it, if a policy counts its tokens.
        self.call: Any = None
        self.forget()

    def forget(self) -> None:
        """Drop what has been parsed, which a request that waits must not hold on to."""
        self._parsed: tuple[Pairs, Pairs] | None = None
        self._indexes: dict[int, dict[str, list[tuple[str, Any]]]] = {}

    def document(self) -> Pairs:
        """Its JSON object, which is empty if it is none. Each object in it is `Pairs` too."""
        return self._parse()[0]

    def field(self, name: str, exact_case: bool = False) -> Any:
        """The value at a name such as "user.email"; `None` if there is none."""
        value, form = self._parse()
        for part in name.split("."):
            value = self._member(value, part, exact_case, name)
        in_form = self._member(form, name, exact_case, name)
        if value is not None and in_form is not None:
            raise BadRequest(f"body:{name} is repeated")
        return in_form if value is None else value

    def set_flag(self, section: str, flag: str) -> None:
        """Make `flag` true in the object `section` of `data`, under no other spelling."""
        document = _decoded(self.data, _AS_DICTS)
        given = document.get(section)
        flags = _without(given, flag) if isinstance(given, dict) else {}
        changed = _without(document, section) | {section: flags | {flag: True}}
        text = json.dumps(changed, ensure_ascii=False, separators=(",", ":"))
        self.data = text.encode(errors="backslashreplace")  # As JSON spells half a surrogate pair.
        self.length = len(self.data)

    def _member(self, pairs: Any, name: str, exact_case: bool, whole_name: str) -> Any:
        if not pairs or type(pairs) is not tuple:
            return None
        if (index := self._indexes.get(id(pairs))) is None:
            index = self._indexes[id(pairs)] = {}
            for pair in pairs:
                index.setdefault(pair[0].casefold(), []).append(pair)
        found = index.get(name.casefold())
        if found is not None and len(found) > 1:
            raise BadRequest(f"body:{whole_name} is repeated")
        return None if found is None or (exact_case and found[0][0] != name) else found[0][1]

    def _parse(self) -> tuple[Pairs, Pairs]:
        if self._refusal is not None:
            raise BodyRefused(str(self._refusal), self._refusal.status)
        if self._parsed is None:
            self._parsed = _json_in(self.data), _form_in(self.data, self._content_type)
        return self._parsed


def _without(members: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in members.items() if key.casefold() != name}


def _decoded(data: bytes, decoder: json.JSONDecoder) -> Any:
    return decoder.raw_decode(data.decode(json.detect_encoding(data), "replace").lstrip())[0]


def _json_in(data: bytes) -> Pairs:
    if not _OBJECT_START.match(data):
        return ()
    if len(data) > _MAX_JSON_VALUES and sum(map(data.count, b",[{")) > _MAX_JSON_VALUES:
        raise BodyRefused(f"the body has over {_MAX_JSON_VALUES:,} commas and brackets", 413)
    try:
        pairs: Pairs = _decoded(data, _AS_PAIRS)
    except json.JSONDecodeError:
        return ()
    except (RecursionError, ValueError):  # Other parsers may well read it.
        raise BadRequest("the body is nested too deeply, or has too long a number") from None
    return pairs


def _form_in(data: bytes, content_type: str) -> Pairs:
    kind, fields = content_type.lower(), []
    if "x-www-form-urlencoded" in kind:
        for pair in _split(data.replace(b"+", b" "), b"&"):
            name, _, value = pair.partition(b"=")
            fields.append((_dotted(name), percent_decoded(value)))
    elif "multipart/" in kind:
        if len(boundaries := _BOUNDARY.findall(content_type)) != 1:
            raise BadRequest("a multipart body needs one boundary")
        for part in _split(b"\n" + data, b"\n--" + "".join(boundaries[0]).encode("latin-1")):
            if blank := _BLANK_LINE.search(part):
                text = part[blank.end() :].removesuffix(b"\r").decode(errors="replace")
                names = _PART_NAME.findall(part, 0, blank.start())[:2]
                fields += [(name, text) for name in set(map(_dotted, names))]
    return tuple(fields)


def _split(data: bytes, separator: bytes) -> list[bytes]:
    if len(parts := data.split(separator, _MAX_FORM_FIELDS)) > _MAX_FORM_FIELDS:
        raise BodyRefused(f"the form has over {_MAX_FORM_FIELDS:,} fields", 413)
    return parts


def _dotted(name: bytes) -> str:
    """Rails and PHP nest a form's fields as user[email]."""
    return percent_decoded(name).strip().replace("[", ".").replace("]", "")


def body_of(request: RequestView) -> RequestBody:
    if request.body is None and not isinstance(request, DescribedRequest):
        raise BodyNeeded(request)
    return request.body or RequestBody(b"", "")


class BodyField(Reader):
    """A field in a condition. For a policy in shadow, a bad body only lacks it."""

    def __init__(self, source: Source, is_shadow: bool = False) -> None:
        super().__init__(source)
        self._is_shadow = is_shadow

    def values(self, request: RequestView) -> list[str]:
        return self._texts(request, False)

    def sure_values(self, request: RequestView) -> list[str]:
        return self._texts(request, True)

    def _texts(self, request: RequestView, exact_case: bool) -> list[str]:
        try:
            value = body_of(request).field(self.name, exact_case)
        except BadRequest:
            if self._is_shadow:
                return []
            raise
        if isinstance(value, str):
            return [value]
        return [json.dumps(value)] if isinstance(value, int | float) else []


class BodyKey(BodyField):
    """A field as a key. To most apps, "Ann " and "ann" are one user."""

    def key(self, request: RequestView) -> str | None:
        values = self.values(request)
        return (self.normal(values[0]) or None) if values else None

    def normal(self, value: str) -> str:
        return folded_name(value.strip()) or value.strip()


def folded_name(name: str) -> str | None:
    """Without what a form or a database may ignore: case, width, accents, spaces and controls."""
    if len(name) > _LONGEST_NAME:
        return None
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(each for each in decomposed if unicodedata.category(each)[0] not in "MCZ")
