"""The interconnect around the data mover's bench: memory, the check port, and the AXI rules."""

import logging
import random
from collections import Counter, defaultdict

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import RisingEdge, Timer
from cocotbext.axi import AxiBus, AxiResp
from cocotbext.axi import axi_channels as axi

from ringcheck_protocol.jobs import AddressSpace
from support.rtl_bench import CLOCK_NS

LATENCY_CYCLES = 4
"""From a read address to its first beat, and from a last write beat to its response."""
MAX_BURST_BEATS, MAX_OPEN_BURSTS = 32, 4
_ADDRESS_SIGNALS = ("addr", "len", "size", "burst", "id", "user")
# The channels on which the engine speaks: their prefix, and what must not change while they wait.
_OFFERS = {
    "ar": ("m_axi_ar", _ADDRESS_SIGNALS),
    "aw": ("m_axi_aw", _ADDRESS_SIGNALS),
    "w": ("m_axi_w", ("data", "strb", "last")),
    "check": ("check_", ("write", "space", "context", "address", "bytes")),
}
CHANNELS = (*_OFFERS, "r", "b")


def now():
    return int(get_sim_time("ns")) // CLOCK_NS


class Burst:
    def __init__(self, request, prefix):
        self.address, length, size, kind, burst_id, user = (
            int(getattr(request, prefix + name)) for name in _ADDRESS_SIGNALS
        )
        self.beats, self.base = length + 1, self.address & ~7
        self.end = self.base + 8 * self.beats - (user >> 10)
        self.context_id, self.space, self.for_record = user & 0xFF, user >> 8 & 1, user >> 9 & 1
        where = f"{prefix} burst of {self.beats} at {self.address:#x}"
        assert (size, kind, burst_id) == (3, 1, 0), f"{where} is not INCR, 8 bytes wide, with ID 0"
        assert self.beats <= MAX_BURST_BEATS, f"{where} is too long"
        assert self.base % 4096 + 8 * self.beats <= 4096, f"{where} crosses 4 KiB"
        assert self.address < self.end, f"{where} is empty"


class Interconnect:
    """Serves the engine from the memories and IOMMU of `chip`, whose own engines stay idle."""

    def __init__(self, dut, chip, dice):
        self.dut, self.chip, self.dice = dut, chip, random.Random(dice.random())
        self.seen = Counter()
        self.latency_cycles = LATENCY_CYCLES
        self.pause_chances = {}
        self.new_job()
        logging.getLogger(f"cocotb.{dut._name}.m_axi").setLevel(logging.ERROR)
        bus, clocking = AxiBus.from_prefix(dut, "m_axi"), (dut.clk, dut.rst)
        self._streams = {
            "ar": axi.AxiARSink(bus.read.ar, *clocking),
            "r": axi.AxiRSource(bus.read.r, *clocking),
            "aw": axi.AxiAWSink(bus.write.aw, *clocking),
            "w": axi.AxiWSink(bus.write.w, *clocking),
            "b": axi.AxiBSource(bus.write.b, *clocking),
        }
        self._tasks = []

    def new_job(self):
        self.spans = {}  # By `writing`: what the check port was asked, and its answer.
        self.handshakes = defaultdict(list)  # By channel: their cycles.
        self.strobed_cycles = []  # When each W beat that has a strobe was first offered.
        self.written_bytes = 0
        self.failing = None  # ("r" or "b", how many good answers come first).
        self.failed = False
        self._answers = Counter()
        self._bursts_read = 0

    def start(self):
        """Call it after every reset. It forgets whatever was under way."""
        for stream in self._streams.values():
            stream.clear()
        self.dut.bus_alive.value = 0
        self.dut.check_ready.value = 0
        self.dut.check_ok.value = 0
        loops = (self._serve_reads, self._serve_writes, self._serve_checks, self._watch)
        self._tasks = [cocotb.start_soon(loop()) for loop in loops]

    def stop(self):
        for task in self._tasks:
            task.cancel()

    def set_pauses(self, chances):
        """By channel, the chance that it stalls in a cycle."""
        self.pause_chances = chances
        for name, stream in self._streams.items():
            stream.pause = chances.get(name) == 1

    def assert_drained(self):
        count = {name: len(self.handshakes[name]) for name in CHANNELS}
        assert count["aw"] == count["b"], "the job ended with a write unanswered"
        assert count["ar"] == self._bursts_read, "the job ended with a read unanswered"
        assert self._streams["w"].empty(), "there are write beats beyond the last burst"

    def _reach(self, space, context_id, address, length_bytes, writing):
        """The memory and bus address behind a span, or None."""
        if space == AddressSpace.IOMMU:
            iommu = self.chip.blocks["iommu"]
            if address < 0:
                address = 1 << 32  # No mapping holds either, and the IOMMU counts the refusal.
            translated = iommu.translate(context_id, address, length_bytes, writing)
            return None if translated is None else (iommu.memory, translated)
        tensor = self.chip.memories["tensor"]
        return (tensor, address) if tensor.holds(address, length_bytes) else None

    def _locate(self, burst, writing):
        assert self.spans.get(True, (None,))[-1], "data moves before the destination has passed"
        space, context_id, low, length_bytes, _ = self.spans[writing]
        assert (burst.space, burst.context_id, burst.for_record) == (space, context_id, 0)
        assert low <= burst.address < burst.end <= low + length_bytes, (
            f"a burst at {burst.address:#x} leaves the span that was checked"
        )
        side = "write" if writing else "read"
        self.seen[f"longest {side} burst"] += burst.beats == MAX_BURST_BEATS
        self.seen[f"{side} burst cut at 4 KiB"] += burst.end % 4096 == 0
        return self._reach(space, context_id, burst.address, burst.end - burst.address, writing)

    def _response(self, channel):
        fails = self.failing == (channel, self._answers[channel])
        self._answers[channel] += 1
        self.failed |= fails
        return self.dice.choice((AxiResp.SLVERR, AxiResp.DECERR)) if fails else AxiResp.OKAY

    def _answer_later(self, channel, transfers):
        async def answer():
            # A source drives at the edge after this, and its transfer is taken at the next.
            await Timer((self.latency_cycles - 2) * CLOCK_NS + 1, "ns")
            for transfer in transfers:
                self._streams[channel].send_nowait(transfer)

        self._tasks = [task for task in self._tasks if not task.done()]
        self._tasks.append(cocotb.start_soon(answer()))

    async def _serve_reads(self):
        dtcm = self.chip.memories["dtcm"]
        while True:
            burst = Burst(await self._streams["ar"].recv(), "ar")
            length_bytes = burst.end - burst.address
            if burst.for_record:
                assert not self.spans, "the record is fetched again"
                place = (dtcm, burst.address) if dtcm.holds(burst.address, length_bytes) else None
            else:
                place = self._locate(burst, writing=False)
            # Noise in the lanes that were not asked for, and in failed beats, must never land.
            data = bytearray(self.dice.randbytes(8 * burst.beats))
            if place:
                lane = burst.address - burst.base
                data[lane : lane + length_bytes] = place[0].read(place[1], length_bytes)
            beats = []
            for index in range(burst.beats):
                response = self._response("r") if place else AxiResp.DECERR
                word = int.from_bytes(data[8 * index : 8 * index + 8], "little")
                word = word if response == AxiResp.OKAY else word ^ (1 << 64) - 1
                last = index == burst.beats - 1
                beats.append(axi.AxiRTransaction(rdata=word, rresp=response, rlast=last))
            self._answer_later("r", beats)

    async def _serve_writes(self):
        while True:
            burst = Burst(await self._streams["aw"].recv(), "aw")
            memory, bus_address = self._locate(burst, writing=True)
            for index in range(burst.beats):
                beat = await self._streams["w"].recv()
                assert int(beat.wlast) == (index == burst.beats - 1), "WLAST is misplaced"
                data, strobes = int(beat.wdata).to_bytes(8, "little"), int(beat.wstrb)
                self.seen["beat without strobes"] += not strobes
                for lane in (lane for lane in range(8) if strobes >> lane & 1):
                    address = burst.base + 8 * index + lane
                    assert burst.address <= address < burst.end, f"stray strobe at {address:#x}"
                    memory.data[bus_address - memory.base + address - burst.address] = data[lane]
                self.written_bytes += strobes.bit_count()
            self._answer_later("b", [axi.AxiBTransaction(bresp=self._response("b"))])

    async def _serve_checks(self):
        dut = self.dut
        while True:
            await RisingEdge(dut.check_valid)
            await Timer(1, "ns")
            if not dut.check_valid.value:
                continue
            while self.dice.random() < self.pause_chances.get("check", 0):
                dut.check_ok.value = self.dice.getrandbits(1)
                await RisingEdge(dut.clk)
            writing = bool(dut.check_write.value)
            question = (
                int(dut.check_space.value),
                int(dut.check_context.value),
                dut.check_address.value.to_signed(),
                int(dut.check_bytes.value),
            )
            allowed = self._reach(*question, writing) is not None
            assert writing not in self.spans, "one side is checked twice"
            self.spans[writing] = (*question, allowed)
            dut.check_ready.value, dut.check_ok.value = 1, allowed
            await RisingEdge(dut.clk)
            dut.check_ready.value, dut.check_ok.value = 0, self.dice.getrandbits(1)

    async def _watch(self):
        """In every cycle: stall channels at random, note handshakes, and check the offers."""
        dut, edge, waiting = self.dut, RisingEdge(self.dut.clk), {}
        channels = [
            (name, dut[f"{prefix}valid"], dut[f"{prefix}ready"], [dut[prefix + s] for s in signals])
            for name, (prefix, signals) in (
                _OFFERS | {"r": ("m_axi_r", ()), "b": ("m_axi_b", ())}
            ).items()
        ]
        while True:
            await edge
            for name, valid, ready, signals in channels:
                before = waiting.pop(name, None)
                if not valid.value:
                    assert before is None, f"{name}: VALID fell before READY"
                    continue
                taken = bool(ready.value)
                if before is not None or not taken:
                    offer = [str(signal.value) for signal in signals]
                    assert before in (None, offer), f"{name}: the offer changed before READY"
                    if not taken:
                        waiting[name] = offer
                        self.seen[f"{name} waits"] += 1
                if name == "w" and before is None and int(dut.m_axi_wstrb.value):
                    self.strobed_cycles.append(now())
                if taken:
                    self._note_handshake(name)
            for name, chance in self.pause_chances.items():
                if name != "check":
                    self._streams[name].pause = self.dice.random() < chance

    def _note_handshake(self, name):
        handshakes = self.handshakes
        handshakes[name].append(now())
        if name == "r":
            self._bursts_read += int(self.dut.m_axi_rlast.value)
        elif name in ("ar", "aw"):
            closed = self._bursts_read if name == "ar" else len(handshakes["b"])
            open_bursts = len(handshakes[name]) - closed
            assert open_bursts <= MAX_OPEN_BURSTS, f"{name}: too many open bursts"
            self.seen[f"{name} at its limit of open bursts"] += open_bursts == MAX_OPEN_BURSTS
