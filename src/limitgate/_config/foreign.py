"""Paths in the syntax of other routers and proxies, which would load and then match nothing.

A pattern is advised only where it keeps the path's literal text, and so what its writer meant.
"""

import re

from limitgate._config.quoting import shown

_SYNTAX = '"{name}" is one whole segment, "*" is any text within one, and a pattern is a prefix'

# "$metadata", "c++" and "Products(1)" are real segments, so these signs alone prove nothing.
_EXPRESSION = re.compile(
    r"^[~^=]|\\|\$$|(?<!\*)\.[*+]|\[[^\[\]]*+\][*+?{]|\[(?:\^|\w-\w)|\([^()]*\||\(\?|[)/]\?$"
)
_OTHER_ROUTER = re.compile(r"\*\*|/:|<|\{(?<!/\{)|\{(?![A-Za-z_][\w-]*\}(?:/|$))")
# An ending that means "and anything below", which a prefix covers anyway.
_REST = re.compile(r"(?:/?\(?\.[*+]\)?|\(/\.\*\)\?|/\*\*|/\{\w+:path\}|/<path:\w+>|/\?)$")
# A named part of the path: :id, <int:id>, {id:int} or (?P<id>...).
_NAMED = re.compile(
    r":(\w+)(?=/|$)|<(?!path:)(?:\w+:)?(\w+)>|\{(\w+)(?::(?!path)\w+)?\}|\(\?P?<(\w+)>[^().]*\)"
)
# Any text within a segment: [^/]+, [0-9]* or \d{4}.
_RUN = re.compile(r"(?:\[\^/\]|\[[\w\\-]+\]|\\[dw])(?:[*+]|\{[0-9,]+\})?")
_CHOICE = re.compile(r"\((?:\?:)?([\w.-]+(?:\|[\w.-]+)+)\)")


def problem_with(path: str) -> str:
    """What is wrong with a path as a pattern, and the remedy; "" if nothing is."""
    if _EXPRESSION.search(path):
        problem = "looks like a regular expression"
    elif _OTHER_ROUTER.search(path):
        problem = "is not in the syntax of a path pattern"
    elif not path.startswith("/"):
        return 'does not start with "/"; write a path such as "/api"'
    elif "?" in path:
        return 'holds a query; match that with "when": {"arg:NAME": "VALUE"}'
    elif sign := re.search("[#;]", path):
        return f'holds "{sign[0]}", which servers drop; write the path without that part'
    else:
        return ""
    if not (patterns := _translated(path)):
        return f"{problem}, and no pattern means the same; {_SYNTAX}"
    advice = ", ".join(map(shown, patterns))
    return f"{problem}; write {advice if len(patterns) == 1 else f'[{advice}]'}. Here {_SYNTAX}"


def _translated(path: str) -> list[str]:
    """The patterns that mean the same, if there are any."""
    path = re.sub(r"^(?:\^~|~\*?|=)?\s*\^?", "", path).removesuffix("$").replace(r"\/", "/")
    if rest := _REST.search(path):
        ends_in_segment = rest[0].startswith(".") or rest[0].startswith("(.")
        path = path[: rest.start()] + "*" * ends_in_segment
    path = _RUN.sub("*", _NAMED.sub(lambda named: f"{{{named[named.lastindex or 0]}}}", path))
    path = re.sub(r"(?<!/)\{\w+\}|\{\w+\}(?!/|$)", "*", path).replace("(*)", "*")
    patterns = [path]
    if choice := _CHOICE.search(path):
        patterns = [path.replace(choice[0], word, 1) for word in choice[1].split("|")]
    patterns = [re.sub(r"\\([.-])", r"\1", each) for each in patterns]
    for each in patterns:
        literal = re.sub(r"\{\w+\}|[*/]", "", each)
        is_foreign = _EXPRESSION.search(each) or _OTHER_ROUTER.search(each)
        if is_foreign or each[:1] != "/" or not literal or re.search(r"[][()|+?#;^$]", literal):
            return []
    return patterns
