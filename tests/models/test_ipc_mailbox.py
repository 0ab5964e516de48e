"""The mailbox of an RPMsg remote, on registers of several shapes."""

import pytest

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.events import HostNotified
from ringcheck_protocol.errors import InputError

STATUS, NOTIFY, THIRD, FOURTH = range(0x4000_0000, 0x4000_0010, 4)
MIP, EXTERNAL = 0x344, 1 << 11
CHIP = """format = "ringcheck-platform"
version = 1
cpu.boot_address = 0
memories.ram = { base = 0, size = "4K" }
[blocks.box]
type = "ipc_mailbox"
base = 0x4000_0000
interrupt = "external"
status = "STATUS"
notify = "NOTIFY"
registers.notify.offset = 4
registers.third.offset = 8
registers.fourth.offset = 12
registers.status.offset = 0
"""


def chip(folder, keys):
    (folder / "chip.toml").write_text(CHIP + keys)
    machine = Machine(load_platform(folder / "chip.toml"))
    return machine, machine.blocks["box"]


def is_interrupted(machine):
    return bool(machine.debug.read_csr(MIP) & EXTERNAL)


@pytest.mark.parametrize(
    ("keys", "clear"),
    [
        ("registers.status.write_one_to_clear = true", lambda m: m.write_register(STATUS, 0x20)),
        ("registers.status.read_to_clear = true", lambda m: m.read_register(STATUS)),
        ('clear = "THIRD"', lambda m: m.write_register(THIRD, 0x20)),
    ],
)
def test_a_kick_interrupts_until_it_is_cleared(tmp_path, keys, clear):
    machine, box = chip(tmp_path, f"kick_bits = [0x10, 0x20]\n{keys}")
    box.kick(1)
    assert (is_interrupted(machine), box["STATUS"]) == (True, 0x20)
    clear(machine)
    assert (is_interrupted(machine), box["STATUS"]) == (False, 0)


def test_only_an_enabled_kick_interrupts(tmp_path):
    machine, box = chip(tmp_path, 'enable = "THIRD"')
    box.kick(1)
    machine.write_register(THIRD, 1)
    assert not is_interrupted(machine)
    machine.write_register(THIRD, 2)
    assert is_interrupted(machine)


def test_words_come_in_order_and_a_second_kick_joins_the_first(tmp_path):
    keys = 'receive = "THIRD"\nwaiting = "FOURTH"\nkick_values = [7, 9]\nkick_bits = [4, 4]'
    machine, box = chip(tmp_path, keys)
    for channel in (1, 0, 1):
        box.kick(channel)
    seen = [[machine.read_register(at) for at in (STATUS, FOURTH, THIRD)] for _ in range(3)]
    assert seen == [[4, 2, 9], [4, 1, 7], [0, 0, 7]]
    assert not is_interrupted(machine)


@pytest.mark.parametrize(
    ("keys", "channels"),
    [
        ("", [(0, 1)] * 4),
        ("notify_values = [2, 0]", [(1,), (0,)]),
        ("notify_bits = [1, 2]", [(0,), (1,), (0, 1)]),
    ],
)
def test_a_notification_names_its_channels(tmp_path, keys, channels):
    machine, _ = chip(tmp_path, keys)
    heard = []
    machine.subscribe(HostNotified, lambda event: heard.append(event.channels))
    for value in range(4):
        machine.write_register(NOTIFY, value)
    assert heard == channels


def test_a_masked_kick_does_not_interrupt(tmp_path):
    machine, box = chip(tmp_path, 'mask = "THIRD"\nregisters.third.value = 3')
    box.kick(1)
    assert not is_interrupted(machine)
    machine.write_register(THIRD, 1)
    assert is_interrupted(machine)


def test_a_register_of_its_own_may_disable_a_kick(tmp_path):
    machine, box = chip(tmp_path, 'enable = "THIRD"\ndisable = "FOURTH"\nregisters.third.value = 3')
    box.kick(1)
    assert is_interrupted(machine)
    machine.write_register(FOURTH, 2)
    assert (is_interrupted(machine), box["THIRD"]) == (False, 1)


def test_a_spurious_kick_comes_only_after_a_real_one(tmp_path):
    _, box = chip(tmp_path, "")
    box.inject("spurious_doorbell", 0)
    assert box["STATUS"] == 0
    box.kick(0)
    box.inject("spurious_doorbell", 0)
    assert box["STATUS"] == 3


def test_one_register_may_clear_and_notify(tmp_path):
    machine, box = chip(tmp_path, 'clear = "NOTIFY"\nnotify_bits = [0x1_0000, 0x2_0000]')
    heard = []
    machine.subscribe(HostNotified, lambda event: heard.append(event.channels))
    box.kick(1)
    machine.write_register(NOTIFY, 0x1_0000)
    assert (is_interrupted(machine), heard) == (True, [(0,)])
    machine.write_register(NOTIFY, 2)
    assert (is_interrupted(machine), heard) == (False, [(0,)])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('clear = "NOTIFY"', "notify: is also clear, so it needs"),
        ('disable = "THIRD"', "disable: needs enable"),
        ("registers.status.size = 1\nkick_bits = [1, 0x100]", "kick_bits: must fit in STATUS"),
    ],
)
def test_keys_that_cannot_work_are_refused(tmp_path, keys, cause):
    with pytest.raises(InputError, match=cause):
        chip(tmp_path, keys)
