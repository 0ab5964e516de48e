"""KEY: each key serves one context, and dies with it and at a reset."""

from random import Random

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Reset
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.streams import decoding, some_weights, stream_of
from ringcheck.targets.npu.stimuli.workspace import SHARE, copy
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.registers import KEYS_BASE, KeyStoreRegisters

_PLAIN = some_weights(Random(0), 500)


class _KeyHolder:
    """A context, with a stream that is encrypted for the key of this label."""

    def __init__(self, probe: NpuProbe, label: str) -> None:
        self._probe = probe
        self.context = probe.context(512)
        self.key = GiveKey(self.context, label)
        stream = stream_of(_PLAIN, self.key)
        self._queue, source = probe.queue(self.context), probe.buffer(self.context, stream)
        self._result = probe.buffer(self.context, len(_PLAIN))
        self._decrypt = decoding(source, len(stream), len(_PLAIN), is_encrypted=True)

    def load(self) -> None:
        with self._probe.preparing():
            self._probe.play(self.key)

    def decrypts(self, what: str) -> None:
        probe = self._probe
        probe.expect(self._queue, self._decrypt, Status.OK, what)
        with probe.preparing():
            probe.expect(self._queue, copy(SHARE, self._result, len(_PLAIN)), Status.OK)
        probe.equal(f"the result of {what}", probe.read(self._result), _PLAIN)

    def has_no_key(self, what: str) -> None:
        self._probe.expect(self._queue, self._decrypt, Status.NO_PERMISSION, what)


def _expect_keys(probe: NpuProbe, when: str, count: int) -> None:
    loaded = probe.session.transport.read_register(KEYS_BASE + KeyStoreRegisters.LOADED)
    probe.equal(f"{when}, slots that hold a key", loaded.bit_count(), count)


@case("KEY-001")
def a_key_for_every_slot(probe: NpuProbe) -> None:
    """Load a key for each context until the slots run out, and a second for each."""
    slots = probe.capabilities.key_slots
    for count in range(1, min(slots + 1, probe.capabilities.max_contexts) + 1):
        context, has_room = probe.context(), count <= slots
        status = Status.OK if has_room else Status.NO_RESOURCES
        probe.request(RequestCode.LOAD_KEY, status, f"key {count}", context=context)
        if has_room:
            probe.request(RequestCode.LOAD_KEY, Status.BUSY, "a second key", context=context)
        _expect_keys(probe, f"after key {count}", min(count, slots))
    probe.request(RequestCode.LOAD_KEY, Status.BAD_HANDLE, "a key for no context", context=0)


@case("KEY-002")
def each_context_has_its_own_key(probe: NpuProbe) -> None:
    """Decrypt in two contexts, before and after each has a key of its own."""
    first, second = _KeyHolder(probe, "first"), _KeyHolder(probe, "second")
    second.has_no_key("a DECRYPT before any key")
    second.load()
    first.has_no_key("a DECRYPT while only another context has a key")
    second.decrypts("a DECRYPT")
    if probe.capabilities.key_slots > 1:
        first.load()
        first.decrypts("a DECRYPT with the later of two keys")
        second.decrypts("a DECRYPT with the earlier of two keys")


@case("KEY-003")
def a_key_dies_with_its_context(probe: NpuProbe) -> None:
    """Destroy a context that has a key, and decrypt its stream in the next. Do so repeatedly."""
    for _ in range(probe.capabilities.key_slots + 1):
        holder = _KeyHolder(probe, "same")
        holder.has_no_key("a DECRYPT in a new context")
        holder.load()
        probe.play(Free(holder.context))
        _expect_keys(probe, "after DESTROY_CONTEXT", 0)


@case("KEY-003")
def a_key_outlives_other_contexts(probe: NpuProbe) -> None:
    """Destroy contexts with and without a key, and then decrypt in one that lives."""
    holder = _KeyHolder(probe, "kept")
    holder.load()
    probe.play(Free(probe.context()))
    if probe.capabilities.key_slots > 1:
        other = _KeyHolder(probe, "other")
        other.load()
        probe.play(Free(other.context))
    _expect_keys(probe, "after other contexts have gone", 1)
    holder.decrypts("a DECRYPT after other contexts have gone")


@case("KEY-004")
def keys_die_at_a_reset(probe: NpuProbe) -> None:
    """Fill the slots and reset, with the driver kept from loading any again."""
    for kind in ("warm", "cold"):
        count = min(probe.capabilities.key_slots, probe.capabilities.max_contexts)
        contexts = [probe.context() for _ in range(count)]
        with probe.preparing():
            for context in contexts:
                probe.request(RequestCode.LOAD_KEY, Status.OK, context=context)
        probe.play(Reset(kind))
        _expect_keys(probe, f"after a {kind} reset", 0)
        for context in contexts:
            probe.play(Free(context))


@case("KEY-002", features=Feature.SUSPEND)
def a_key_lasts_through_a_suspend(probe: NpuProbe) -> None:
    """Load a key, suspend and resume, and decrypt."""
    holder = _KeyHolder(probe, "kept")
    holder.load()
    with probe.preparing():
        probe.request(RequestCode.SUSPEND, Status.OK)
        probe.request(RequestCode.RESUME, Status.OK)
    holder.decrypts("a DECRYPT after a suspend")
