"""What an error from Redis means."""

import re
from typing import Final

from limitgate._stores.remote import Failure

# The codes with which Redis refuses to start a script, and the ends of the script's own errors.
_TURNED_AWAY: Final = frozenset(
    ("BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM", "READONLY")
)
_BEFORE_WRITING: Final = ("(in TIME)", "(in GET)", "(in SET)")
_ACL: Final = "Grant its user: ~limitgate:* +eval +evalsha +get +set +setrange +time +select"
# The errors that no waiting cures, with their remedies.
_SETUP_FAULTS: Final = (
    (re.compile(r"NOPERM|ACL failure|user executing the script"), _ACL),
    (re.compile(r"WRONGPASS|NOAUTH|ERR .*(AUTH|password)"), "Check the URL's user and password"),
    (re.compile(r"ERR (DB index|SELECT is not allowed)"), "Check the URL's database number"),
    (re.compile(r"ERR unknown command .EVAL"), "limitgate needs a server that runs scripts"),
    (re.compile(r"DENIED"), "Give the server a password"),
    (re.compile(r"(Hostname|IP address) mismatch"), "Write the host that its certificate names"),
    (re.compile(r"CERTIFICATE"), "Check the URL's ssl_ca_certs and ssl_certfile"),
)


def failure_of(server: str, error: Exception | str) -> Failure:
    # Redis repeats the arguments of a command that it does not know, and one may be a password.
    problem = str(error).partition(", with args")[0].rstrip(". ")
    for pattern, remedy in _SETUP_FAULTS:
        if pattern.search(problem):
            return Failure(f"Redis at {server} is not set up for this: {problem}. {remedy}.", True)
    return Failure(f"Redis at {server} failed: {problem}.")


def changed_nothing(error: str) -> bool:
    """Any other error may come from a proxy that lost the server's reply."""
    return error.partition(" ")[0] in _TURNED_AWAY or error.endswith(_BEFORE_WRITING)
