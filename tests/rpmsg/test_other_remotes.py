"""Remotes that are built otherwise than the example, and what must not be held against them."""

import pytest

import rpmsg_bugs
from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.scenario import Fault, Run, Scenario
from ringcheck.targets.rpmsg.steps import (
    AgeRings,
    AwaitRemote,
    CorruptNext,
    RestartRemote,
    SendPayload,
)

ECHO = "send(ECHO_ADDRESS, header->source, message.payload, header->length);"
IS_ECHO = "header->destination == ECHO_ADDRESS"
RETURN = "    give_back(&from_host, head, 0);"
HOLD = "static uint32_t held; if (held) { give_back(&from_host, held - 1, 0); } held = head + 1;"
DMA = """
[blocks.dma]
type = "dma_channel"
base = 0x4000_2000
registers.source.offset = 0
registers.destination.offset = 4
registers.length.offset = 8
registers.start.offset = 12
registers.stop.offset = 16
registers.status.offset = 20
source = "SOURCE"
destination = "DESTINATION"
length = "LENGTH"
start = "START"
stop = "STOP"
status = "STATUS"
"""


@pytest.fixture
def remote(tmp_path, board):
    """Builds the example with each key replaced by its value."""

    def build(edits, keys=""):
        bug = {}
        for number, (old, new) in enumerate(edits.items()):
            bug |= {f"old{number}": old, f"new{number}": new}
        return rpmsg_bugs.build(bug, tmp_path / "copy", board(keys)).load()

    return build


def play(setup, *steps):
    return setup.play(Scenario("rpmsg", steps))


def grade(setup, id_):
    return {each.requirement.id: each.grade for each in ConformanceRun(setup).results([id_])}[id_]


def moving_echo(distance):
    """An empty message makes the service go, and come again so much further on."""
    move = f"""if (header->length) {{ {ECHO} }} else {{
        static struct announcement gone = {{"echo", 0, 1}};
        gone.address = address;
        send(address, NAME_SERVICE_ADDRESS, &gone, sizeof gone);
        announce("echo", address += {distance});
    }}"""
    return {
        "    struct reply reply;": "struct reply reply; static uint32_t address = ECHO_ADDRESS;",
        IS_ECHO: "header->destination == address",
        ECHO: move,
    }


def test_a_service_is_followed_to_its_new_address(remote):
    steps = (SendPayload("echo"), AwaitRemote(), SendPayload("echo", b"a", expect=b"a"))
    assert play(remote(moving_echo(10)), *steps).verdict.value == "passed"


def test_a_service_that_comes_again_may_answer_what_was_in_flight(remote):
    setup, going = remote(moving_echo(0)), SendPayload("echo")
    assert play(setup, going, SendPayload("echo", b"a", count=3)).verdict.value == "passed"
    assert play(setup, going, SendPayload("echo", b"a", expect=b"b")).verdict.value != "passed"


def test_a_service_may_reply_though_it_could_not_be_announced(sound):
    steps = (RestartRemote(name_service=False), SendPayload("echo"), AwaitRemote())
    assert play(sound.load(), *steps).verdict.value == "passed"


def test_each_service_of_one_name_is_tested(remote):
    first = 'announce("echo", ECHO_ADDRESS);'
    setup = remote({first: first + 'announce("echo", 40);'})
    assert grade(setup, "MESSAGE-003") is Grade.FAILED


@pytest.mark.parametrize(
    ("step", "keys"), [(RestartRemote(), ""), (AwaitRemote(), 'host.waive = ["MESSAGE-004"]')]
)
def test_an_expected_echo_that_does_not_come_is_no_pass(remote, step, keys):
    setup = remote({ECHO: ECHO.replace("header->length", "0")}, keys)
    assert play(setup, SendPayload("echo", b"a", expect=b"a"), step).verdict.value != "passed"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_torn_index_that_is_waived_may_carry(remote, order):
    stores = (
        f"((volatile uint8_t *)&queue->used->index)[{at}] = queue->given >> 8 * {at};"
        for at in order
    )
    edits = {"queue->used->index = ++queue->given;": "queue->given++;" + "".join(stores)}
    setup = remote(edits, 'host.waive = ["USED-009"]')
    result = play(setup, SendPayload("echo", count=260))
    assert result.verdict.value == "passed"
    assert "USED-009: the platform file waives it" in result.unchecked


def test_what_plain_work_breaks_is_not_blamed_on_a_hostile_host(remote):
    setup = remote({RETURN: "if (from_host.taken == 3) { __builtin_trap(); }" + RETURN})
    assert grade(setup, "HOSTILE-008") is Grade.UNTESTED


def test_a_remote_may_hold_as_many_messages_as_the_platform_says(remote):
    setup = remote({RETURN: HOLD}, "host.held_buffers = 1")
    steps = (SendPayload("echo", count=40), AwaitRemote())
    assert play(setup, *steps).verdict.value == "passed"
    assert play(remote({RETURN: HOLD}), *steps).failure.requirement == "BUFFER-001"


@pytest.mark.campaign
def test_a_remote_may_hold_a_message_while_the_rings_age(remote):
    setup = remote({RETURN: HOLD}, "host.held_buffers = 1")
    assert play(setup, AgeRings(), SendPayload("echo", count=40)).verdict.value == "passed"


def test_a_full_ring_s_notification_is_not_called_suppressed(remote):
    header = (rpmsg_bugs.EXAMPLE / "rpmsg.h").read_text().replace("#pragma once", "")
    edits = {'#include "rpmsg.h"': header.replace("ENTRIES 16", "ENTRIES 2")}
    assert grade(remote(edits), "NOTIFY-003") is Grade.PASSED


def test_a_host_that_polls_does_not_ask_for_the_event_just_past(remote):
    look = "    if (wants_notification(queue)) {"
    setup = remote({look: "for (volatile int spin = 0; spin < 200; spin++) {}" + look})
    assert grade(setup, "NOTIFY-003") is Grade.PASSED


@pytest.mark.parametrize(("patience", "rule"), [(500, None), (100, "USED-006")])
def test_a_reply_by_dma_must_be_complete(remote, patience, rule):
    by_dma = f"""volatile uint32_t *dma = (volatile uint32_t *)0x40002000;
        dma[0] = (uintptr_t)payload, dma[1] = (uintptr_t)buffer + sizeof header, dma[2] = length;
        fence();
        dma[3] = 1;
        while (dma[5] == 1 && length < {patience}) {{}}"""
    keys = DMA + '[host]\nendpoints.echo.replies = "any"'
    setup = remote({"copy(buffer + sizeof header, payload, length);": by_dma}, keys)
    failure = play(setup, SendPayload("echo", bytes(400)), Run(5000)).failure
    assert (failure and failure.requirement) == rule


def test_a_fault_excuses_no_reset_after_a_restart(remote):
    line = '[blocks.line]\ntype = "reset_line"\nbase = 0x4000_1000\nrequest = "RESET"\n'
    setup = remote({ECHO: "*(volatile int *)0x40001000 = 1;"}, line + "registers.reset.offset = 0")
    steps = (Fault("warm_reset", "line"), Run(100), RestartRemote(), SendPayload("echo"))
    assert play(setup, *steps).failure.requirement == "RUN-002"


def test_a_corruption_that_met_no_buffer_is_listed(sound):
    (note,) = play(sound.load(), CorruptNext("head", ring="rx")).unchecked
    assert note == "a bad head on rx: no buffer was offered after it"
