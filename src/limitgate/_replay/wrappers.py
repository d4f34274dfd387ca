"""What containers and syslog put around a server's lines."""

import re

from limitgate._replay.records import json_object

MAX_LINE_CHARACTERS = 1 << 17

_ISO = r"[0-9]{4}-[0-9-]{5}T[0-9:.]++(?:Z|[+-][0-9:]++)"
_PREFIXES = {
    "CRI": rf"{_ISO} (?P<stream>stdout|stderr) (?P<part>[FP]) ",
    "syslog, RFC 5424": r"(?:<[0-9]++>)?1 (?:\S++ ){5}(?:-|(?:\[(?:[^\]\\]|\\.)*+\])++) \ufeff?",
    "syslog's and journald's time": r"(?:<[0-9]++>)?[A-Z]\w\w [ 0-9]?[0-9] [0-9:.]{8,15} ",
    "journald's full time": r"[A-Z]\w\w [0-9-]{10} [0-9:.]{8,15} \S++ ",
    "--timestamps, and rsyslog's time": rf"(?:<[0-9]++>)?{_ISO} ",
    "syslog's host and program": r"(?:[\w.:-]++ )?[\w./@-]++(?:\[[0-9]++\])?: ++",
    "rsyslog's repeats": r"message repeated (?P<times>[0-9]{1,5}) times: \[ ?",
    "docker compose and swarm": r"[\w.@-]++ *+\| ",
    "kubectl --prefix": r"\[pod/[^\]]++\] ",
    "a pod's or a container's name": r"[A-Za-z][\w-]*+ ",
    "indentation": r"[\s\ufeff]++",
}
_prefix = re.compile("|".join(_PREFIXES.values())).match
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
_ENVELOPE = re.compile('"(?:stream|MESSAGE)"')
_MAX_LAYERS = 8
# Docker cuts a line after 16 KiB, which is at least this many characters.
_DOCKER_PIECE = 4096


class Unwrapper:
    """Takes the lines of one log in order, as a container's runtime cuts long ones in pieces."""

    def __init__(self) -> None:
        self._pieces: dict[str, str] = {}

    def layers(self, line: str) -> tuple[list[str], int]:
        """The line, then what is left as each wrapper comes off; and how often it was logged.

        A format may begin as a prefix does, so any of these texts may be the server's line. There
        are none for a piece of a line that has not ended yet.
        """
        line = _cleaned(line)
        texts, times = [line], 1
        for _ in range(_MAX_LAYERS):
            if prefix := _prefix(line):
                line = line[prefix.end() :]
                if prefix["times"]:
                    line, times = line.rstrip().removesuffix("]"), int(prefix["times"])
                stream, is_piece = prefix["stream"], prefix["part"] == "P"
            elif envelope := _open_envelope(line):
                line, stream, is_piece = envelope
                texts.pop()
            else:
                break
            if stream:
                line = self._pieces.pop(stream, "") + line
                if is_piece:
                    self._pieces[stream] = line.removesuffix("\n")[:MAX_LINE_CHARACTERS]
                    return [], 0
            texts.append(line)
        return texts, times


def _cleaned(line: str) -> str:
    """The line without a terminal's colours, and with ordinary spaces."""
    return (_COLOUR.sub("", line) if "\x1b" in line else line).replace("\xa0", " ")


def _open_envelope(line: str) -> tuple[str, str, bool] | None:
    """The text in a record of Docker's json-file or of journald, its stream, and if it is cut."""
    if _ENVELOPE.search(line) and (record := json_object(line)):
        text, stream = record.get("log") or record.get("message"), record.get("stream")
        if isinstance(text, str) and stream in ("stdout", "stderr"):
            is_piece = "log" in record and len(text) >= _DOCKER_PIECE and not text.endswith("\n")
            return _cleaned(text), stream, is_piece
        if isinstance(text := record.get("MESSAGE"), str):
            return _cleaned(text), "", False
    return None
