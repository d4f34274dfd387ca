import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from limitgate._replay.entries import LogError
from limitgate._replay.formats import BACKSLASHES, TEMPLATES
from limitgate._replay.reader import Hints, Reader
from limitgate._replay.request import LoggedRequest
from limitgate._replay.templates import Template, template_in

WHEN_US = 1_431_857_103_000_000
IP, ISO, LOCAL = "203.0.113.7", "2015-05-17T10:05:03Z", "17/May/2015:10:05:03"
TARGET, AGENT, HOST, CHAIN = "/a%20b?key=k", "curl 8", "shop.test", "203.0.113.7, 10.0.0.2"
REQUEST = f"GET {TARGET} HTTP/1.1"
COMBINED = f'{IP} - - [{LOCAL} +0000] "{REQUEST}" 401 5 "-" "{AGENT}"'
ELB = f'{IP}:2817 10.0.0.5:80 0.0 0.1 0.0 401 200 3 6 "GET https://{HOST}:443{TARGET} HTTP/2.0"'
ALB = (
    f'h2 2015-05-17T10:05:09.500000Z app/shop/5c {ELB} "{AGENT}" AES TLSv1.2 arn:aws:group '
    f'"Root=1-5" "{HOST}" "arn:aws:acm" 0 {ISO} "forward" "-" "-" "10.0.0.5:80" "200" "-" "-"'
)
HAPROXY = f'{IP}:3331 [{LOCAL}.000] in~ app/a 1/0/3/6/+9 401 75 - - ---- 1/1/1/1/0 0/0 "{REQUEST}"'
ENVOY_END = f'0 9 5 4 "{IP}" "{AGENT}" "c2-19" "{HOST}:8000" "10.0.0.5:80"'
ENVOY = f'[{ISO}] "{REQUEST}" 401 - {ENVOY_END}'
ISTIO_END = f"{ENVOY_END.replace(IP, '-')} inbound|80|| 127.0.0.6:47 10.0.0.5:80 {IP}:396 - default"
IIS = (
    "#Software: Microsoft Internet Information Services 10.0\n#Fields: date time s-ip cs-method "
    "cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Referer) cs-host sc-status\n"
    f"2015-05-17 10:05:03 10.0.0.5 GET /a%20b key=k {IP} curl+8 - {HOST} 401"
)
CLOUDFRONT = {
    "date": "2015-05-17",
    "time": "10:05:03",
    "x-edge-location": "LAX1",
    "c-ip": IP,
    "cs-method": "GET",
    "cs(Host)": "d1.cloudfront.net",
    "cs-uri-stem": "/a%2520b",
    "sc-status": "401",
    "cs(User-Agent)": "curl%25208",
    "cs-uri-query": "key=k",
    "x-host-header": HOST,
    "x-forwarded-for": "-",
}
NGINX = {"remote_addr": IP, "status": "401", "http_user_agent": AGENT, "host": HOST}
CADDY_REQUEST = {"remote_ip": IP, "method": "GET", "uri": TARGET, "host": HOST}
CADDY = {"ts": 1431857103.0, "logger": "http.log.access.log0", "status": 401}
CADDY["request"] = CADDY_REQUEST | {"headers": {"User-Agent": [AGENT], "Cookie": []}}
TRAEFIK = {
    "ClientAddr": f"{IP}:486",
    "ClientHost": IP,
    "DownstreamStatus": 401,
    "OriginStatus": 200,
    "RequestHost": HOST,
    "RequestMethod": "GET",
    "RequestPath": TARGET,
    "StartUTC": "2015-05-17T10:05:03.000000001Z",
    "time": "2015-05-17T10:05:09Z",
    "request_User-Agent": AGENT,
    "downstream_Referer": "no",
}
RECORDS = [
    NGINX | {"time_iso8601": "2015-05-17T12:05:03+02:00", "request": REQUEST},
    NGINX | {"msec": "1431857103.000", "request_method": "GET", "uri": "/a b", "args": "key=k"},
    NGINX | {"time_local": f"{LOCAL} +0000", "method": "get", "request_uri": TARGET, "time": 0.1},
    NGINX | {"Time": 1431857103000, "method": "GET", "request": TARGET},
    CADDY,
    CADDY | {"ts": "2015/05/17 10:05:03.000"},
    TRAEFIK,
    CLOUDFRONT,
    {
        "start_time": ISO,
        "method": "GET",
        "path": TARGET,
        "response_code": 401,
        "response_flags": "-",
        "authority": HOST,
        "user_agent": AGENT,
        "x_forwarded_for": None,
        "downstream_remote_address": f"{IP}:396",
    },
]
#: Each line, and the host and the user agent that it holds.
LINES = [
    (COMBINED, "", AGENT),
    (COMBINED.replace("- -", "- some one"), "", AGENT),
    (COMBINED.replace("- -", "root alice"), "", AGENT),
    (COMBINED.replace("10:05:03 +0000", "05:35:03 -0430").replace("May", "MAY"), "", AGENT),
    (COMBINED.replace("GET /", f"get http://{HOST}/").replace(" 401", "  401"), HOST, AGENT),
    (COMBINED.replace("%20", "\\x20").replace("l 8", "l\\x208"), "", AGENT),
    (COMBINED[:-1], "", AGENT),
    (COMBINED.partition(' "-"')[0], "", None),
    (COMBINED.replace(IP, f"\x1b[32m{IP}\x1b[0m").replace(" ", "\xa0", 1), "", AGENT),
    (f"{HOST}:443 {COMBINED}", HOST, AGENT),
    (f"{HOST} {COMBINED}", HOST, AGENT),
    (COMBINED.replace("-", HOST, 1), HOST, AGENT),
    (ALB, HOST, AGENT),
    (f'{ISO} shop {ELB} "{AGENT}" - -', HOST, AGENT),
    (HAPROXY, "", None),
    (HAPROXY.replace('"GET', '{a|b c} {|} "GET').replace("%20", "#20")[:-10], "", None),
    (ENVOY, HOST, AGENT),
    (f'[{ISO}] "{REQUEST}" 401 - via_upstream - "-" {ISTIO_END}', HOST, AGENT),
    (f'[{ISO}] "{REQUEST}" 401 - "-" "-" {ISTIO_END}', HOST, AGENT),
    (IIS, HOST, AGENT),
    (IIS.replace("curl+8", f'"{AGENT}"').replace(IP, f'"{IP}"'), HOST, AGENT),
    (COMBINED.replace(":10:05:03 +0000", " 10:05:03"), "", AGENT),
    (f"#Fields: {' '.join(CLOUDFRONT)}\n" + "\t".join(CLOUDFRONT.values()), HOST, AGENT),
    *((json.dumps(record), HOST, AGENT) for record in RECORDS),
]
LATER = "2020-01-02T03:04:05.123456789Z"
PREFIXES = [
    *("", "web-1  | ", "\x1b[36mweb_1  |\x1b[0m ", "web.1.x7@node.a    | ", f"web-1  | {LATER} "),
    *(f"{LATER} stdout F ", f"{LATER} ", "[pod/web-7d/nginx] ", f"[pod/web-7d/nginx] {LATER} "),
    *("May  7 10:05:03 box nginx[7]: ", "May 17 10:05:03 box.example.com nginx: ", "web-7d app "),
    *("<134>May 17 10:05:03 haproxy[7]: ", "May 17 10:05:03 10.0.0.9 nginx: "),
    *("2020-01-02T03:04:05.1+01:00 box nginx[7]: ", "Thu 2020-01-02 03:04:05 UTC box app[7]: "),
    *(f"<134>1 {LATER} box app 7 - - ", f'<134>1 {LATER} box app 7 - [a b="c"] '),
]
WRAPPERS = [
    *(prefix.__add__ for prefix in PREFIXES),
    lambda line: json.dumps({"log": line + "\n", "stream": "stdout", "time": LATER}),
    lambda line: json.dumps({"MESSAGE": line, "_PID": "7"}),
    lambda line: f"{LATER} stdout P {line[:30]}\n{LATER} stderr F \n{LATER} stdout F {line[30:]}",
]


def read(text, log_format=None, **fields):
    layout = log_format and Template("mine", template_in(log_format), BACKSLASHES)
    reader = Reader("log", Hints(layout, fields))
    entries = reader.read([f"{line}\n" for line in text.split("\n")])
    reader.check()
    return entries


def facts(entry):
    request = LoggedRequest(entry, {})
    assert request.header("referer") is None
    sent = (request.peer.partition(":")[0], request.method, request.path, request.args("key"))
    return entry.time_us, entry.status, *sent, request.host(), request.header("user-agent")


def expected(host=HOST, agent=AGENT):
    return WHEN_US, 401, IP, "GET", "/a b", ["k"], host, agent


@pytest.mark.parametrize(("line", "host", "agent"), LINES, ids=range(len(LINES)))
def test_each_format_gives_the_same_request_in_each_wrapper(line, host, agent):
    for wrap in WRAPPERS:
        text = "\n".join(map(wrap, line.split("\n") * 2))
        assert list(map(facts, read(text))) == [expected(host, agent)] * 2, text


def test_a_line_is_read_alike_whatever_came_before_it():
    for line, *_ in LINES:
        for other, host, agent in LINES:
            assert facts(read(f"{line}\n{other}")[1]) == expected(host, agent), (line, other)
        assert sum(each.read(line) is not None for each in TEMPLATES) <= 1


PROXIED = COMBINED.replace(IP, "10.0.0.1")


@pytest.mark.parametrize(
    ("line", "forwarded"),
    [
        (f'{PROXIED} "{CHAIN}"', CHAIN),
        (f'{PROXIED} "{HOST}" "{CHAIN}" "10.0.0.5:80"', CHAIN),
        (f'{PROXIED} rt=0.1 ua="10.0.0.5:80" xff="2001:db8::1"', "2001:db8::1"),
        (f'{PROXIED} "10.0.0.5:80"', None),
        (f'{PROXIED} "{HOST}" "{IP}" "10.0.0.5"', None),
        (f"{CHAIN}, {PROXIED}", f"{CHAIN}, 10.0.0.1"),
        (f"unknown,2001:db8::1,{PROXIED}", "unknown,2001:db8::1,10.0.0.1"),
        (f"{HOST} {IP}, {PROXIED}", f"{IP}, 10.0.0.1"),
        (f"{CHAIN} {PROXIED}", CHAIN),
        (f'{HOST}:80 "{CHAIN}" {PROXIED}', CHAIN),
        (f"- {PROXIED}", None),
        (HAPROXY.replace(IP, "10.0.0.1").replace('"GET', f'{{{HOST}|{CHAIN}}} "GET'), CHAIN),
        (ENVOY.replace(IP, f"{IP},10.0.0.1"), f"{IP},10.0.0.1"),
        (json.dumps(TRAEFIK | {"ClientAddr": "10.0.0.1", "ClientHost": CHAIN}), CHAIN),
    ],
)
def test_the_peer_and_the_forwarded_list(line, forwarded):
    request = LoggedRequest(*read(line), {})
    assert (request.peer, request.header("x-forwarded-for")) == ("10.0.0.1", forwarded)


@pytest.mark.parametrize("line", [COMBINED, HAPROXY, ALB, ENVOY])
@pytest.mark.parametrize("peer", ["2001:db8::7", "::1", "::ffff:203.0.113.7", "fe80::"])
def test_ipv6_peers(line, peer):
    assert read(line.replace(IP, peer))[0].peer == peer


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        (
            "$time_iso8601|$remote_addr|$host|$request|$status|$http_user_agent|$upstream_addr",
            f"{ISO}|{IP}|{HOST}|{REQUEST}|401|{AGENT}|10.0.0.5:80, 10.0.0.6:80",
        ),
        (
            "$msec $upstream_status $remote_addr:$remote_port $request_method "
            "$scheme://$host$uri$is_args$args $http_user_agent ${status}s",
            f"1431857103.000 502, 401 {IP}:80 GET https://{HOST}/a b?key=k {AGENT} 401s",
        ),
        (
            """log_format main '[$time_local]\\t$http_x_forwarded_for $http_host '
                  '"$request" $status "$http_user_agent" $_';""",
            f'[{LOCAL} +0000]\t10.9.9.9, {IP} {HOST}:80 "{REQUEST}" 401 "{AGENT}" and more',
        ),
        (
            """log_format j escape=json '{"t":"$msec","a":"$remote_addr","r":"$request",'
            '"u":"$remote_user","s":$status,"h":"$host","b":"$http_user_agent"}';""",
            f'{{"t":"1431857103","a":"{IP}","r":"{REQUEST}","u":"\\"","s":401,"h":"{HOST}",'
            f'"b":"{AGENT}"}}',
        ),
        (
            '$remote_addr:$_ [$time_local] $_ $_ $_ $status $_ {$host|$http_user_agent} "$request"',
            f'{IP}:3331 [{LOCAL}.000] in app/a 1/0 401 7 {{{HOST}|{AGENT}}} "{REQUEST}"',
        ),
    ],
)
def test_a_log_format(log_format, line):
    for wrap in WRAPPERS:
        assert list(map(facts, read(wrap(line), log_format))) == [expected()], wrap(line)


def test_mapped_fields():
    record = {"at": ISO, "http": {"verb": "GET", "url": f"https://{HOST}{TARGET}", "code": 401}}
    line = json.dumps(record | {"src.ip": IP, "ua": AGENT, "client": "app", "token": "secret"})
    with pytest.raises(LogError, match=r"--field time=NAME .*at, http.verb, http.url") as refusal:
        read(line)
    assert "secret" not in str(refusal.value)
    fields = {"time": "at", "remote_addr": "src.ip", "http_user_agent": "ua", "status": "http.code"}
    (entry,) = read(line, **fields, request_method="http.verb", request_uri="http.url")
    assert facts(entry) == expected()
    renamed = IIS.replace("c-ip", "OriginalIP")
    assert facts(*read(renamed, remote_addr="OriginalIP")) == expected()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COMBINED[:60], "--log-format"),
        (COMBINED.replace("17/May", "32/May"), "its time '32/May"),
        (f"{HOST} - {COMBINED.replace('- -', '-')}", "--log-format"),
        (IIS.rpartition("\n")[2], "#Fields"),
        (IIS + " 1", "the columns that #Fields names"),
        (IIS.replace("c-ip", "x"), "--field remote_addr=NAME"),
        (IIS.replace("date ", "").replace("2015-05-17 ", ""), "its time '10:05:03'"),
        (json.dumps(NGINX | {"request": REQUEST, "time": 0.25}), "its time 0.25"),
        (json.dumps(NGINX | {"request": REQUEST, "time": "01/02/2024 10:00"}), "its time '01/02"),
        ('{"a":' * 20_000, "not one whole JSON object"),
        (json.dumps([CADDY]), "not one whole JSON object"),
        (json.dumps(CADDY, indent=1), "not one whole JSON object"),
        (f"{COMBINED}\nGET /a\nGET /b", "only 1 requests .* line 2"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_refused_with_the_cause(text, cause):
    with pytest.raises(LogError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "line",
    [
        COMBINED.replace(REQUEST, "-"),
        COMBINED.replace(REQUEST, "\\x16\\x03\\x01"),
        COMBINED.replace(REQUEST, "CONNECT a.test:443 HTTP/1.1"),
        HAPROXY.replace(REQUEST, "<BADREQ>"),
        ENVOY.replace(f'{REQUEST}" 401', '- - -" 0'),
        json.dumps(RECORDS[0] | {"request": ""}),
        json.dumps({"time": 1431857103, "client": IP, "method": None, "path": None}),
        json.dumps(CADDY | {"logger": "http.log.error.log0"}),
    ],
)
def test_what_is_no_request_is_no_fault_of_the_log(line):
    assert read(line) == []


def test_repeated_and_cut_lines():
    assert len(read(f"May 17 10:05:03 box nginx: message repeated 7 times: [ {COMBINED}]")) == 7
    line = json.dumps(CADDY | {"padding": "x" * 20_000}) + "\n"
    pieces = (
        json.dumps({"log": each, "stream": "stdout"}) for each in (line[:16384], line[16384:])
    )
    assert list(map(facts, read("\n".join(pieces)))) == [expected()]


@pytest.mark.parametrize("piece", [" ", "1, ", "a ", '"', "\\", "[", "1.", ":", "- ", "{"])
def test_a_long_line_is_refused_quickly(piece):
    began = time.process_time()
    for start in ("", f"{IP} - ", COMBINED[:55], HAPROXY[:90], ALB[:150], "<1>1 "):
        Reader("log", Hints()).read([start + piece * (100_000 // len(piece))])
    assert time.process_time() - began < 3


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
)
names = st.sampled_from(sorted({name for each in RECORDS for name in each} | {"headers", "log"}))
damaged_objects = st.builds(
    dict.__or__, st.sampled_from(RECORDS), st.dictionaries(names, values, max_size=2)
)
damaged_lines = st.builds(
    lambda line, at, cut, text: line[:at] + text + line[at + cut :],
    st.sampled_from([line for line, *_ in LINES]),
    *(st.integers(0, 250), st.integers(0, 5), st.text(max_size=4)),
)


@given(damaged_objects.map(json.dumps) | damaged_lines)
def test_a_damaged_line_is_a_whole_request_or_none(text):
    for entry in Reader("log", Hints()).read(text.split("\n")):
        request = LoggedRequest(entry, {})
        assert 0 < entry.time_us < 2**53
        assert request.path[0] in "/*"
        assert all(
            isinstance(each, str | None) for each in (request.host(), request.header("user-agent"))
        )
