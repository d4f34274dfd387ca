"""The parsers of paths and addresses, on generated input."""

import ipaddress
import posixpath
from urllib.parse import unquote

from hypothesis import example, given
from hypothesis import strategies as st

from limitgate import Limiter, Policy
from limitgate._core.native import address_number
from limitgate._core.view import DescribedRequest, percent_decoded, unquoted
from limitgate._request import paths

PLAN = Limiter(
    [Policy("p", 1, 60, path="/a/b")], store="memory://", exempt="/up", trusted_proxies="10.0.0.0/8"
)._engine.plan()
PIECES = ["/", "/", "/", "a", "b", "B", "up", ".", "..", "%2e", "%2F", "%61", ";x", "\\", "%", "é"]
targets = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: "/" + "".join(pieces))


@given(targets | st.text())
def test_a_path_that_resolves_into_a_prefix_is_limited(target):
    request = DescribedRequest("GET", target, None, {})
    resolved = (
        "/" + posixpath.normpath("/" + unquote(request.sent_path())).lstrip("/").lower() + "/"
    )
    matched = PLAN.match(request).limits
    assert matched or not resolved.startswith("/a/b/")
    assert not PLAN.exempts(request) or resolved.startswith("/up/")
    assert paths.canonical(paths.canonical(request.path)) == paths.canonical(request.path)


@given(st.text() | st.text("0123456789abcdef.:,[]% "), st.ip_addresses(network="203.0.113.0/24"))
def test_nothing_left_of_the_proxys_entry_changes_the_client(forged, address):
    request = DescribedRequest(
        "GET", "/", "10.0.0.1", {"x-forwarded-for": [f"{forged}, {address}"]}
    )
    assert PLAN.clients.identify(request).ip() == str(address)


@given(st.text() | st.text("0123456789abcdef.:,[]% ") | st.ip_addresses().map(str))
def test_a_client_is_a_real_address_or_none(text):
    client = PLAN.clients.identify(
        DescribedRequest("GET", "/", "10.0.0.1", {"x-forwarded-for": [text]})
    )
    assert ipaddress.ip_address(client.ip())
    assert (peer := PLAN.clients.parse(text).ip()) == "" or ipaddress.ip_address(peer)


@given(st.text() | st.text("%%%41fFxuN\\{é\n"))
def test_decoding_agrees_with_the_standard_library(text):
    assert percent_decoded(text.encode()) == unquoted(text) == unquote(text)


@given(
    st.ip_addresses().map(str)
    | st.lists(st.integers(0, 300).map(str) | st.text("0125 x-", max_size=4)).map(".".join)
    | st.lists(st.text("01fF", max_size=5), max_size=9).map(":".join)
)
@example("0.00.1.1")
@example("255.255.255.255")
@example("1.2.3.4\0")
@example("1.2.3.\u0664")
@example("::\udc80")
def test_an_address_is_read_as_the_standard_library_reads_it(text):
    try:
        expected = int(ipaddress.ip_address(text))
    except ValueError:
        expected = None
    assert address_number(text, ":" in text) == expected
