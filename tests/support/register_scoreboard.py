"""Compares a block of registers with its Python model, clock by clock, under random traffic.

It sees only ports. An access counts as made at the edge that raises its response.
"""

import itertools
from collections import deque

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiResp

from ringcheck_models.block import BusError
from support.rtl_bench import pause_at_random, power_on, register_master, seeded_random

BUS_POINTS = (
    "address before data",
    "data before address",
    "write response held up",
    "read response held up",
    "write behind a response",
    "read and write of one register at one edge",
    "write to no register",
    "read of no register",
    "narrow write",
    "unaligned read",
    "reset with half a write taken",
    "reset with a response waiting",
    "idle",
)
_HANDSHAKES = [f"{name}{end}" for name in ("aw", "w", "b", "ar", "r") for end in ("valid", "ready")]
_RESPONSES = ("bresp", "rresp", "rdata")
_CLOCKS_PER_PACE = 200


class RegisterScoreboard:
    """A block's bench subclasses this, and gives the methods that raise NotImplementedError."""

    outputs = ()
    """The block's own output ports, but for `busy`."""
    inputs = ()
    wakers = ()
    """Those of its inputs that may change it while `busy` is low."""

    def __init__(self, dut, coverage):
        self.dut, self.coverage, self.dice = dut, coverage, seeded_random()
        self._master = register_master(dut)
        self._signals = {name: dut[f"s_axil_{name}"] for name in (*_HANDSHAKES, *_RESPONSES)}
        self._signals |= {name: dut[name] for name in ("rst", "busy", *self.outputs, *self.inputs)}
        self._write_offsets, self._write_data, self._read_offsets = deque(), deque(), deque()
        self._may_complete = True
        self._resting = self._reads_waiting = self._writes_waiting = False
        self.model = self.new_model()

    def new_model(self):
        """The Python block, as at power-on."""
        raise NotImplementedError

    def random_access(self):
        """An offset, and a value to write there."""
        raise NotImplementedError

    def drive(self, resetting):
        """Set the block's own inputs for the next edge."""
        raise NotImplementedError

    def begin_edge(self, before):
        """Give the model those inputs. Returns whether the edge may complete a whole access."""
        raise NotImplementedError

    def note_write(self, offset, value):
        """Count coverage of a write that the model is about to get."""
        raise NotImplementedError

    def expected_outputs(self):
        """By port name, after the edge."""
        raise NotImplementedError

    def has_work(self, sample):
        """Whether `busy` may be high with nothing on the bus."""
        return False

    @property
    def has_access_waiting(self):
        return self._reads_waiting or self._writes_waiting

    async def run(self, clocks):
        self.drive(resetting=True)
        await power_on(self.dut)
        for traffic in (self._write, self._write, self._read, self._read):
            cocotb.start_soon(self._repeat(traffic))
        await RisingEdge(self.dut.clk)
        before = self._sample()
        self._take_requests(before)
        pause_chances = itertools.cycle((0, 0.6, 0.3))
        for clock in range(clocks):
            if clock % _CLOCKS_PER_PACE == 0:
                pause_at_random(self._master, self.dice, next(pause_chances))
            self._resting = clock % _CLOCKS_PER_PACE > 0.85 * _CLOCKS_PER_PACE
            await RisingEdge(self.dut.clk)
            after = self._sample()
            self._check_edge(before, after)
            self._take_requests(after)
            self.dut.rst.value = resetting = self.dice.random() < 0.008
            self.drive(resetting)
            before = after

    async def _repeat(self, access):
        while True:
            if self._resting or self.dut.rst.value or self.dice.random() < 0.3:
                await ClockCycles(self.dut.clk, self.dice.randint(1, 4))
            else:
                await access(*self.random_access())

    async def _write(self, offset, value):
        data = value.to_bytes(4, "little")
        if self.dice.random() < 0.05:
            skipped = self.dice.randrange(4)
            offset, data = offset + skipped, data[: self.dice.randint(1, min(3, 4 - skipped))]
        await self._master.write(offset, data)

    async def _read(self, offset, _):
        skipped = self.dice.randint(1, 3) if self.dice.random() < 0.05 else 0
        await self._master.read(offset + skipped, 4 - skipped)

    def _sample(self):
        """What the ports hold just before an edge. An X or a Z is a failure."""
        sample = {}
        for name, signal in self._signals.items():
            bits = str(signal.value)
            assert not bits.strip("01"), f"{name} is {bits}"
            sample[name] = int(bits, 2)
        return sample

    def _take_requests(self, sample):
        dut = self.dut
        self._reads_waiting = bool(self._read_offsets)
        self._writes_waiting = bool(self._write_offsets and self._write_data)
        if sample["awvalid"] and sample["awready"]:
            self._write_offsets.append(int(dut.s_axil_awaddr.value))
        if sample["wvalid"] and sample["wready"]:
            self._write_data.append((int(dut.s_axil_wdata.value), int(dut.s_axil_wstrb.value)))
        if sample["arvalid"] and sample["arready"]:
            self._read_offsets.append(int(dut.s_axil_araddr.value))
        self.coverage.hit("address before data", self._write_offsets and not self._write_data)
        self.coverage.hit("data before address", self._write_data and not self._write_offsets)
        self.coverage.hit(
            "write behind a response", self._write_offsets and self._write_data and sample["bvalid"]
        )

    def _check_edge(self, before, after):
        if before["rst"]:
            self._check_reset(before, after)
        else:
            self._may_complete = self.begin_edge(before)
            reads = self._is_new_response(before, after, "read", "r", ("rresp", "rdata"))
            writes = self._is_new_response(before, after, "write", "b", ("bresp",))
            if self._may_complete:
                self._check_promptness(before, reads, writes)
            read_offset = self._check_read(after) if reads else None
            if writes:
                same_register = self._check_write(after) == read_offset
                self.coverage.hit("read and write of one register at one edge", same_register)
        expected = self.expected_outputs()
        assert {name: after[name] for name in expected} == expected
        self._check_busy(before, after)

    def _check_promptness(self, before, reads, writes):
        """An access is answered, at the latest, by the first edge that finds its channel free."""
        if self._reads_waiting and not before["rvalid"]:
            assert reads, "a read is not answered"
        if self._writes_waiting and not before["bvalid"]:
            assert writes, "a write is not answered"

    def _check_reset(self, before, after):
        half_taken = len(self._write_offsets) != len(self._write_data)
        self.coverage.hit("reset with half a write taken", half_taken)
        self.coverage.hit("reset with a response waiting", before["bvalid"] or before["rvalid"])
        for requests in (self._write_offsets, self._write_data, self._read_offsets):
            requests.clear()
        self.model = self.new_model()
        assert (after["bvalid"], after["rvalid"]) == (0, 0), "a response outlived the reset"

    def _is_new_response(self, before, after, access, channel, payload):
        valid = f"{channel}valid"
        if before[valid] and not before[f"{channel}ready"]:
            self.coverage.hit(f"{access} response held up")
            for name in (valid, *payload):
                assert after[name] == before[name], f"{name} changed before its handshake"
            return False
        return after[valid]

    def _check_read(self, after):
        assert self._read_offsets, "a read response with no request"
        offset = self._read_offsets.popleft()
        assert self._may_complete or offset % 4, "a read did not wait its turn"
        self.coverage.hit("unaligned read", offset % 4)
        try:
            value = self.model.read_narrow(offset, 1) if offset % 4 else self.model.read(offset)
            expected = (AxiResp.OKAY, value)
        except BusError:
            self.coverage.hit("read of no register", offset % 4 == 0)
            expected = (AxiResp.SLVERR, 0)
        assert (after["rresp"], after["rdata"]) == expected, f"read of {offset:#04x}"
        return offset

    def _check_write(self, after):
        assert self._write_offsets, "a write response with no address"
        assert self._write_data, "a write response with no data"
        offset, (value, strobes) = self._write_offsets.popleft(), self._write_data.popleft()
        is_narrow = strobes != 0b1111
        assert self._may_complete or is_narrow, "a write did not wait its turn"
        try:
            if is_narrow:
                self.model.write_narrow(offset, strobes.bit_count(), value)
            else:
                self.note_write(offset, value)
                self.model.write(offset, value)
            expected = AxiResp.OKAY
        except BusError:
            self.coverage.hit("narrow write" if is_narrow else "write to no register")
            expected = AxiResp.SLVERR
        assert after["bresp"] == expected, f"write of {value:#x} to {offset:#04x}"
        return offset

    def _check_busy(self, before, after):
        wakers = ("rst", "awvalid", "wvalid", "arvalid", *self.wakers)
        if not before["busy"] and not any(before[name] for name in wakers):
            self.coverage.hit("idle")
            for name in (*self.outputs, "bvalid", "rvalid"):
                assert after[name] == before[name], f"{name} changed while busy was low"
        has_request = self._write_offsets or self._write_data or self._read_offsets
        if not (has_request or after["bvalid"] or after["rvalid"] or self.has_work(after)):
            assert not after["busy"], "busy with nothing to do"
