"""What people keep in a target or a device. A snapshot restores it, or refuses it by name."""

import io
import sys
from pathlib import Path

import pytest

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck_protocol.errors import InputError

PLATFORM = """
format = "ringcheck-platform"
version = 1
cpu = { boot_address = 0, start_held = true }
memories.ram = { base = 0, size = "4K" }
blocks.unit = { type = "keeper", base = 0x10000 }
"""
MODULE = """
import array, collections, ctypes, dataclasses, datetime, decimal, enum, fractions, functools
import gzip, hashlib, hmac, io, itertools, logging, mmap, operator, pathlib, queue, random, re
import sqlite3, struct, sys, threading, types, typing, weakref, zlib

import construct as c
import numpy as np
from numpy.random import randint

from ringcheck import Block

SEEN, TOTAL = [], 0
PACKET = c.Struct("update" / c.Byte, "items" / c.Array(2, c.Byte))
Pair = collections.namedtuple("Pair", "name log")


@dataclasses.dataclass(frozen=True)
class Frozen:
    log: list


class Lane(enum.Enum):
    FIRST = []


class Slotted:
    __slots__ = ("early", "late", "__private")

    def bump(self):
        self.__private = getattr(self, "_Slotted__private", 0) + 1
        return self.__private


class Registers(ctypes.Structure):
    _fields_ = [("POWER", ctypes.c_uint32)]


class Counting(dict):
    def update(self, *others):
        raise AssertionError


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


def remember(log=[]):
    return grow(log)


def tally():
    tally.calls = getattr(tally, "calls", 0) + 1
    return tally.calls


def add():
    global TOTAL
    TOTAL += 1
    return TOTAL


def first_use():
    global LATE
    was_set, LATE = "LATE" in globals(), 1
    return was_set


def grow(log):
    log.append(1)
    return len(log)


def bump(holder, name):
    setattr(holder, name, getattr(holder, name, 0) + 1)
    return getattr(holder, name)


class Base(Block):
    inherited = []


class Keeper(Base):
    log = []
    count = 0
    {members}

    def connect(self):
        self.kept = {kept}

    def use(self):
        it = self.kept
        return {use}


DEVICES = dict(keeper=Keeper)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("chip.toml").write_text(PLATFORM)
    Path("data.txt").write_text("first\nsecond\n")
    yield
    for name in ("keeper", "beside"):
        sys.modules.pop(name, None)


def platform_with(kept="None", use="None", members=""):
    Path("keeper.py").write_text(MODULE.format(kept=kept, use=use, members=members))
    return load_platform("chip.toml", BlockTypes(["keeper.py"]))


def assert_rewinds(machine):
    """The use must give something new each time, so that a leak would show."""
    use, snapshot = machine.blocks["unit"].use, machine.snapshot()
    first = use()
    assert use() != first
    for _ in range(2):
        machine.restore(snapshot)
        assert use() == first


@pytest.mark.parametrize(
    ("kept", "use"),
    [
        ("hashlib.sha256()", "it.update(b'a') or it.digest()"),
        ("{'lane': [hashlib.blake2b()]}", "it['lane'][0].update(b'a') or it['lane'][0].digest()"),
        ("[hashlib.sha3_256()] * 2", "it[0].update(b'a') or it[1].digest()"),
        ("hmac.new(b'key', digestmod='md5')", "it.update(b'a') or it.digest()"),
        ("zlib.compressobj()", "it.compress(b'a') + it.copy().flush()"),
        ("io.BytesIO(b'abc')", "it.write(b'x'), it.getvalue()"),
        ("io.BytesIO(b'abc')", "it.closed or (it.read(), it.close())"),
        ("io.StringIO('a\\r\\n', newline='')", "it.read(1), it.write('x'), it.getvalue()"),
        ("Frozen([])", "grow(it.log)"),
        ("(1, Pair('a', Frozen([])))", "grow(it[1].log.log)"),
        ("Lane.FIRST", "grow(it.value)"),
        ("collections.deque([[]], maxlen=3)", "grow(it[0]), grow(it)"),
        ("collections.defaultdict(list)", "grow(it[1])"),
        ("collections.defaultdict(counter())", "it[len(it)]"),
        ("collections.ChainMap({}, {})", "grow(it.setdefault(1, []))"),
        ("Counting(log=[])", "grow(it['log'])"),
        ("{0}", "it.add(len(it)) or len(it)"),
        ("bytearray(2)", "grow(it)"),
        ("array.array('I')", "grow(it)"),
        ("memoryview(bytearray(2))", "it.__setitem__(0, it[0] + 1) or it[0]"),
        ("np.zeros(4)[::2]", "it.__iadd__(1).sum()"),
        ("np.array([[], None], object)", "grow(it[0])"),
        ("Registers()", "bump(it, 'POWER')"),
        ("random.Random(1)", "it.random()"),
        ("np.random.default_rng(1)", "it.random()"),
        ("np.random.RandomState(1)", "it.normal()"),
        ("np.random.PCG64(1)", "it.random_raw()"),
        ("None", "random.random()"),
        ("None", "np.random.random()"),
        ("None", "randint(1 << 60)"),
        ("queue.Queue()", "it.put(1) or it.qsize()"),
        ("threading.Lock()", "it.acquire(blocking=False)"),
        ("PACKET.parse(b'abc')", "grow(it['items']), bump(it, 'late'), it._io.seek(1, 1)"),
        ("types.SimpleNamespace()", "bump(it, 'late')"),
        ("Slotted()", "bump(it, 'late'), it.bump()"),
        ("counter()", "it()"),
        ("functools.partial(grow, [])", "it()"),
        ("{1: []}.values()", "grow(*it)"),
        ("open('data.txt')", "it.readline()"),
        ("open('data.txt', 'rb')", "it.read(2)"),
        ("None", "bump(self, 'late')"),
        ("0", "setattr(self, '__dict__', vars(self) | {'kept': it + 1}) or it"),
        ("Frozen([])", "type(it), object.__setattr__(it, '__class__', Base)"),
    ],
)
def test_it_is_restored(kept, use):
    machine = Machine(platform_with(kept, use))
    assert_rewinds(machine)
    if isinstance(file := machine.blocks["unit"].kept, io.IOBase):
        file.close()


@pytest.mark.parametrize(
    "use",
    [
        "grow(self.log)",
        "grow(self.inherited)",
        "bump(Keeper, 'count')",
        "bump(type(self), 'late')",
        "grow(Lane.FIRST.value)",
        "grow(SEEN)",
        "add()",
        "first_use()",
        "remember()",
        "tally()",
    ],
)
def test_state_outside_the_instance_reaches_no_other_case_and_no_other_machine(use):
    platform = platform_with(use=use)
    first = Machine(platform).blocks["unit"].use()
    assert_rewinds(Machine(platform))
    assert Machine(platform).blocks["unit"].use() == first


def test_the_globals_of_a_module_beside_it_are_restored():
    Path("beside.py").write_text("count = 0")
    assert_rewinds(Machine(platform_with("__import__('beside')", "bump(it, 'count')")))


def test_a_device_that_is_installed_is_still_the_users(tmp_path):
    (installed := tmp_path / "site-packages").mkdir()
    text = MODULE.format(kept=None, use="grow(self.log), add()", members="")
    (installed / "keeper.py").write_text(text)
    sys.path.append(str(installed))
    assert_rewinds(Machine(load_platform("chip.toml", BlockTypes(["keeper"]))))


def test_the_closure_of_a_pending_action_is_restored():
    later = "self.soc.after(5, (lambda step: lambda: setattr(self, 'kept', step()))(counter()))"
    machine = Machine(platform_with(later))
    snapshot = machine.snapshot()
    for _ in range(2):
        machine.run(10)
        assert machine.blocks["unit"].kept == 1
        machine.restore(snapshot)


@pytest.mark.parametrize(
    ("kept", "named"),
    [
        ("itertools.count()", "count self.kept"),
        ("itertools.cycle('ab')", "cycle self.kept"),
        ("(each for each in 'ab')", "generator self.kept"),
        ("{'tags': [iter('ab')]}", "self.kept['tags'][0]"),
        ("Frozen(iter([]))", "list_iterator self.kept.log"),
        ("(hashlib.md5(),)", "HASH self.kept[0]: a tuple"),
        ("re.finditer('a', 'aa')", "self.kept"),
        ("queue.SimpleQueue()", "SimpleQueue self.kept"),
        ("threading.Thread()", "Thread self.kept"),
        ("threading.local()", "_local self.kept"),
        ("mmap.mmap(-1, 16)", "mmap self.kept"),
        ("ctypes.CDLL(None)", "CDLL self.kept"),
        ("ctypes.c_void_p(8)", "c_void_p self.kept"),
        ("sqlite3.connect(':memory:')", "Connection self.kept"),
        ("open('data.txt', 'r+')", "TextIOWrapper self.kept"),
        ("(lambda tags: lambda: next(tags))(iter([]))", "tags (in <lambda>)"),
        ("setattr(Keeper, 'log', iter([]))", "Keeper.log"),
        ("SEEN.append(iter([]))", "SEEN (a global)[0]"),
    ],
)
def test_it_is_refused_by_name(kept, named):
    machine = Machine(platform_with(kept))
    with pytest.raises(InputError, match=r"keeper\.py: Keeper unit: a snapshot cannot") as refusal:
        machine.snapshot()
    assert named in refusal.value.message
    assert "shared_attributes" in str(refusal.value)
    getattr(machine.blocks["unit"].kept, "close", int)()


def test_a_file_that_was_closed_after_the_snapshot_is_named():
    machine = Machine(platform_with("open('data.txt')"))
    snapshot = machine.snapshot()
    machine.blocks["unit"].kept.close()
    with pytest.raises(InputError, match=r"self\.kept: .*closed file"):
        machine.restore(snapshot)


def test_constants_are_accepted_and_logs_keep_every_case():
    constants = """(
        open('log.txt', 'w'), logging.getLogger('unit'), sys.stdout, re.compile('a'), print,
        struct.Struct('I'), pathlib.Path(), decimal.Decimal(1), fractions.Fraction(1), 1j,
        datetime.datetime.min, operator.itemgetter(0), np.uint8(1), np.dtype('u1'), np.sum, np.add,
        PACKET.compile(), typing.Optional[int], list[int], functools.cache(grow), str.upper,
        weakref.ref(self), threading.RLock(), random.SystemRandom(), ValueError(), object(),
        slice(2), self.soc.memories['ram'].view(0, 4), self.soc.blocks,
    )"""
    machine = Machine(platform_with(constants, "it[0].write('case ')"))
    snapshot = machine.snapshot()
    for _ in range(2):
        machine.blocks["unit"].use()
        machine.restore(snapshot)
    machine.blocks["unit"].kept[0].close()
    assert Path("log.txt").read_text() == "case case "


HOOKS = """shared_attributes = ("kept",)

    def save_snapshot(self):
        self.kept = itertools.count(value := next(self.kept))
        return value

    def restore_snapshot(self, saved):
        self.kept = itertools.count(saved)
"""


def test_the_hooks_keep_what_a_snapshot_cannot():
    assert_rewinds(Machine(platform_with("itertools.count(7)", "next(it)", HOOKS)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("return value", "return 1 // 0", r"keeper.py: line \d+: Keeper.save_snapshot: ZeroDiv"),
        ("count(saved)", "count(None)", r"keeper.py: line \d+: Keeper.restore_snapshot: TypeError"),
        ("def restore_snapshot", "def rewind", "needs both"),
        ("_snapshot", "_snapshots", 'did you mean "save_snapshot"'),
    ],
)
def test_a_mistake_in_the_hooks_is_the_users(old, new, cause):
    def round_trip():
        machine = Machine(platform_with("itertools.count()", members=HOOKS.replace(old, new)))
        machine.restore(machine.snapshot())

    with pytest.raises(InputError, match=cause):
        round_trip()


@pytest.mark.parametrize(
    ("members", "use"),
    [
        ("shared_attributes = ('log',)", "grow(self.log)"),
        ("globals()['shared_attributes'] = ('TOTAL',)", "add()"),
    ],
)
def test_a_shared_name_outlives_a_restore(members, use):
    machine = Machine(platform_with(use=use, members=members))
    snapshot = machine.snapshot()
    machine.blocks["unit"].use()
    machine.restore(snapshot)
    assert machine.blocks["unit"].use() == 2
