"""XML documents, counter lists and handshakes, as peers and people really write them."""

import random

import pytest
from support import DATA, configuration_xml, session_xml

from pyagent.link.client import Endpoint
from pyagent.wire import notes
from pyagent.wire.catalogue import Counter, build_events, parse_events
from pyagent.wire.errors import Failure, WireError
from pyagent.wire.stream import MAX_COMMAND_BYTES, Message, StreamReader
from pyagent.wire.xml import xmltext
from pyagent.wire.xml.configuration import Choice, parse_configuration, parse_counter_list
from pyagent.wire.xml.session import parse_session

EVENTS = (DATA / "gatord/app.apc/events.xml").read_bytes()


@pytest.mark.parametrize(
    "document",
    [
        b'<?xml version="1.0" encoding="UTF-8"?>\n<request type=events/>',
        b"<request type=events></request>",
        b"\n\n<?xml version='1.0'?><REQUEST Type = 'events' other='a=b>c'/>",
        '<request type="events"/>'.encode("utf-16"),
        '<request type="events"/>'.encode("utf-8-sig"),
    ],
)
def test_ways_to_write_a_request(document):
    assert xmltext.parse(document, "request").get("type") == "events"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        (b"<a>" * 300_000, "nested"),
        (b"<a>\n<b>", "line 2"),
        (b"<a " + b"b=" * 400_000, "not valid"),
        (b"<a " + b"= " * 400_000 + b">", "not valid"),
    ],
    ids=range(5),
)
def test_bad_xml_is_refused_by_cause(document, cause):
    with pytest.raises(WireError, match=cause):
        xmltext.parse(document)


@pytest.mark.parametrize("attribute", ["version", "sample_rate", "buffer_mode", "duration", "call_stack_unwinding"])
def test_a_bad_session_names_the_attribute(attribute):
    with pytest.raises(WireError, match=attribute):
        parse_session(xmltext.parse(session_xml(**{attribute: "medium"}).encode()))


def test_a_catalogue_survives_being_written_again():
    counters = parse_events(EVENTS)
    assert parse_events(build_events(counters)) == counters
    assert next(each for each in counters if each.name == "PERF_COUNT_SW_TASK_CLOCK").multiplier == 1e-9


def test_odd_names_stay_text_in_the_catalogue():
    (counter,) = parse_events(build_events([Counter('<a b="c">&', "\x1b[2J\udcff", "x")]))
    assert (counter.name, counter.title) == ('<a b="c">&', r"\x1b[2J\udcff")


def test_counter_lists():
    typed = [" linux_net_RX , Perf_Hardware_cnt0:Instructions,", "Perf_Hardware_cnt1:17,Perf_Hardware_cnt2:1b@500"]
    assert parse_counter_list(typed, parse_events(EVENTS)) == [
        Choice("Linux_net_rx"),
        Choice("Perf_Hardware_cnt0", 1),
        Choice("Perf_Hardware_cnt1", 17),
        Choice("Perf_Hardware_cnt2", 0x1B, 500),
    ]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Linux_net_rz", "Did you mean Linux_net_[rt]x"),
        ("memfree", "Did you mean Linux_meminfo_memfree"),
        ("Perf_Hardware_cnt0", "programmable slot"),
        ("Perf_Hardware_cnt0:instrs", "Did you mean instructions"),
        ("Perf_Hardware_ccnt@0", "above 0"),
        ("Perf_Hardware_cnt0:1,Perf_Hardware_cnt0:2", "twice"),
    ],
)
def test_bad_counter_lists(typed, message):
    with pytest.raises(Failure, match=message):
        parse_counter_list([typed], parse_events(EVENTS))


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\0", b"\r\n"])
def test_any_line_end_finishes_the_handshake(end):
    reader = StreamReader(MAX_COMMAND_BYTES)
    reader.feed(b"VERSION 671" + end + b"PYAGENT 7" + end + b"STREAMLINE" + end + Message(5).encode())
    assert (reader.host_greeting().version, reader.message()) == (1, Message(5))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pi", ("pi", 8080)),
        ("pi.local:9", ("pi.local", 9)),
        ("::1", ("::1", 8080)),
        ("[fe80::1%eth0]:7", ("fe80::1%eth0", 7)),
    ],
)
def test_addresses_of_agents(text, expected):
    assert Endpoint.parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "sample"),
    [
        (parse_events, EVENTS),
        (lambda raw: parse_session(xmltext.parse(raw)), session_xml(duration=5).encode()),
        (lambda raw: parse_configuration(xmltext.parse(raw)), configuration_xml("a", "b").encode()),
        (
            lambda raw: notes.read_addresses(notes.decode(raw)),
            notes.encode(notes.addresses_note({notes.CodeFile("/a", "ff"): [1, 2]})),
        ),
    ],
    ids=["events", "session", "configuration", "addresses"],
)
def test_mangled_documents_parse_or_are_refused(parse, sample):
    chance, refused = random.Random(7), 0
    for _ in range(500):
        at = chance.randrange(len(sample))
        try:
            parse(sample[:at] + bytes([chance.choice(b'0-9x"<>=[{ \0\xff')]) + sample[at + chance.randint(0, 3) :])
        except WireError:
            refused += 1
    assert 0 < refused < 500
