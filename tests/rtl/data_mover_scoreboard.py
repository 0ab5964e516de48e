"""Plays firmware to the Verilog data mover, and compares each job with the Python model's."""

from contextlib import contextmanager

import cocotb
from cocotb.triggers import FallingEdge, RisingEdge, with_timeout
from cocotbext.axi import AxiResp

from ringcheck_protocol.jobs import EngineState
from ringcheck_protocol.registers import EngineRegisters as Registers
from ringcheck_protocol.registers import IommuRegisters
from rtl.data_mover_bus import CHANNELS, LATENCY_CYCLES, Interconnect, now
from rtl.data_mover_jobs import new_chip, record_address
from support.rtl_bench import (
    CLOCK_NS,
    Coverage,
    power_on,
    register_master,
    seeded_random,
)

_MAX_JOB_CYCLES = 20_000


class Bench:
    """The RTL works on `chip`, and the model on an equal chip, `reference`."""

    def __init__(self, dut):
        self.dut, self.dice = dut, seeded_random()
        self.chip, self.reference = new_chip(), new_chip()
        self.model = self.reference.blocks["dma0"]
        self.registers = register_master(dut)
        self.bus = Interconnect(dut, self.chip, self.dice)
        self.job, self.address = None, 0
        self.interrupts, self.started_at, self.ended_at, self.answered_at = [], 0, 0, 0

    @classmethod
    async def create(cls, dut):
        bench = cls(dut)
        await power_on(dut)
        bench.bus.start()
        for watch in (bench._watch_interrupt, bench._watch_state, bench._watch_responses):
            cocotb.start_soon(watch())
        return bench

    async def _watch_interrupt(self):
        while True:
            await RisingEdge(self.dut.irq)
            self.interrupts.append(now())
            await FallingEdge(self.dut.irq)
            assert now() == self.interrupts[-1] + 1, "the interrupt is not a pulse of one cycle"

    async def _watch_state(self):
        while True:
            await self.dut.state.value_change
            if self.dut.state.value == EngineState.BUSY:
                self.started_at = now()
            else:
                self.ended_at = now()

    async def _watch_responses(self):
        while True:
            await RisingEdge(self.dut.s_axil_bvalid)
            self.answered_at = now()

    @contextmanager
    def covering(self, *points, on_bus=()):
        with Coverage(*points, *on_bus) as coverage:
            yield coverage
            for point in on_bus:
                coverage.hit(point, self.bus.seen[point])

    def vary_the_bus(self):
        dice = self.dice
        self.bus.latency_cycles = dice.choice((2, 3, 4, 9, 24))
        slow = dice.sample(CHANNELS, dice.choice((0, 1, 2, len(CHANNELS))))
        self.bus.set_pauses({name: dice.choice((0.2, 0.5, 0.7)) for name in slow})

    def calm_the_bus(self):
        self.bus.latency_cycles = LATENCY_CYCLES
        self.bus.set_pauses({})

    async def read(self, offset):
        answer = await self.registers.read(offset, 4)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, offset, value):
        answer = await self.registers.write(offset, value.to_bytes(4, "little"))
        assert answer.resp == AxiResp.OKAY

    def _put_record(self, chip, data):
        dtcm = chip.memories["dtcm"]
        if dtcm.holds(self.address, len(data)):
            dtcm.write(self.address, data)

    async def start(self, job, address=None, failing=None):
        self.job, self.address = job, record_address(self.dice) if address is None else address
        self.interrupts = []
        self.bus.new_job()
        self.bus.failing = failing
        self._put_record(self.chip, job.pack())
        await self.write(Registers.START, self.address)
        self._put_record(self.chip, self.dice.randbytes(job.size_bytes))  # Firmware may reuse it.

    async def end(self):
        """Wait for the job to end, and return its state."""
        if self.dut.busy.value:
            await with_timeout(FallingEdge(self.dut.busy), _MAX_JOB_CYCLES * CLOCK_NS, "ns")
        state = EngineState(await self.read(Registers.STATE))
        self.bus.assert_drained()
        latest = max((cycles[-1] for cycles in self.bus.handshakes.values() if cycles), default=0)
        assert latest <= self.ended_at, "the bus was in use after the job had ended"
        assert self.interrupts == ([] if state == EngineState.ABORTED else [self.ended_at])
        assert await self.read(Registers.PROGRESS) == len(self.bus.handshakes["w"])
        return state

    async def end_like_the_model(self):
        """Returns the model's cycles for the job."""
        state, reference = await self.end(), self.reference
        self._put_record(reference, self.job.pack())
        began = reference.now
        self.model.write(Registers.START, self.address)
        reference.settle()
        assert state == reference.state("dma0"), f"{self.job}: {reference.events[-1]}"
        assert self.bus.written_bytes == reference.events[-1].written_bytes, self.job
        self._compare_chips()
        return reference.now - began

    def compare_cut_short(self):
        """What has landed must be the first bytes of the model's, in the model's order."""
        if self.bus.written_bytes:
            self.model.prepare(self.job).land(0, self.bus.written_bytes)
        self._compare_chips()

    def _compare_chips(self):
        for name in ("tensor", "ddr"):
            ours, theirs = self.chip.memories[name], self.reference.memories[name]
            if ours.data != theirs.data:
                pairs = enumerate(zip(ours.data, theirs.data, strict=True))
                offset = next(offset for offset, (a, b) in pairs if a != b)
                raise AssertionError(f"{name} differs at {ours.base + offset:#x} after {self.job}")
        ours, theirs = (
            chip.blocks["iommu"].read(IommuRegisters.FAULTS) for chip in (self.chip, self.reference)
        )
        assert ours == theirs, f"the IOMMU's refusals differ after {self.job}"

    async def run(self, job, address=None):
        await self.start(job, address)
        return await self.end_like_the_model()

    async def abort(self):
        """Returns the cycle in which the write took effect."""
        await self.write(Registers.ABORT, self.dice.getrandbits(32))
        return self.answered_at

    async def end_aborted(self, aborted_at):
        """Returns whether the ABORT came in time."""
        if self.interrupts and self.interrupts[0] < aborted_at:
            await self.end_like_the_model()
            return False
        assert await self.end() == EngineState.ABORTED
        # A beat that was made in the cycle of the write is first seen in the next.
        assert all(cycle <= aborted_at + 1 for cycle in self.bus.strobed_cycles), "wrote on"
        self.compare_cut_short()
        return True

    async def reset(self):
        await FallingEdge(self.dut.clk)
        self.bus.stop()
        self.dut.rst.value = 1
        await FallingEdge(self.dut.clk)
        self.dut.rst.value = 0
        self.bus.start()
        self.compare_cut_short()
        self.bus.new_job()
        self.interrupts = []
        self.calm_the_bus()
        assert await self.read(Registers.STATE) == EngineState.IDLE
        assert await self.read(Registers.PROGRESS) == 0
        assert not self.dut.busy.value
        assert not self.interrupts
        assert not any(self.bus.handshakes.values())
