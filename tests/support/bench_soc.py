"""A stand-in chip with no controller, for testing blocks through their registers."""

import heapq

import numpy as np

from ringcheck_models import catalog
from ringcheck_models.block import CpuInterrupt, InterruptSink, Placement
from ringcheck_protocol.jobs import EngineState
from ringcheck_protocol.registers import EngineRegisters, IommuRegisters

ITCM, DTCM, RETENTION, WINDOW = 0, 0x4_0000, 0x8_0000, 0x10_0000
TENSOR, TENSOR_BYTES = 0x100_0000, 256 << 10
DDR, DDR_BYTES = 0x4000_0000, 1 << 20

# Entry name: block type, count, first interrupt line, settings.
_BLOCKS = {
    "info": ("chip_info", None, None, {}),
    "reset": ("reset_controller", None, 9, {}),
    "intc": ("interrupt_controller", None, None, {}),
    "timer": ("timer", None, 11, {}),
    "mailbox": ("mailbox", None, 0, {}),
    "remap": ("remap_unit", None, None, {}),
    "iommu": ("iommu", None, None, {}),
    "code_dma": ("data_mover", None, None, {"reads": ("ddr",), "writes": ("itcm",)}),
    "dma": ("data_mover", 2, 16, {"reads": ("tensor",), "writes": ("tensor",), "iommu": "iommu"}),
    "core": ("compute_core", 3, 24, {}),
}
_UNITS = {"vision": ("vision_unit", None, 13, {}), "audio": ("audio_unit", None, 14, {})}
_SERVICES = {
    "clock": ("clock_unit", None, 10, {}),
    "arbiter": ("ddr_arbiter", None, None, {}),
    "power": ("power_controller", None, None, {}),
    "ecc": ("ecc_unit", None, 12, {}),
    "cache": ("cache_unit", None, None, {}),
    "banks": ("tcm_banks", None, None, {}),
}


class BenchMemory:
    """Asserts that every access stays inside it, as a block must see to."""

    def __init__(self, name, base, size_bytes):
        self.name, self.base, self.size_bytes = name, base, size_bytes
        self.data = bytearray(size_bytes)

    def holds(self, address, length_bytes):
        return self.base <= address <= self.base + self.size_bytes - length_bytes

    def read(self, address, length_bytes):
        return bytes(self.data[self._range(address, length_bytes)])

    def write(self, address, data):
        self.data[self._range(address, len(data))] = data

    def view(self, address, length_bytes):
        array = self.edit(address, length_bytes)
        array.flags.writeable = False
        return array

    def edit(self, address, length_bytes):
        return np.frombuffer(self.data, np.uint8)[self._range(address, length_bytes)]

    def clear(self):
        self.data[:] = bytes(self.size_bytes)

    def _range(self, address, length_bytes):
        assert self.holds(address, length_bytes)
        return slice(address - self.base, address - self.base + length_bytes)


class BenchSoc:
    """Much like the reference chip. A keyword gives an entry's settings: `dma={...}`."""

    def __init__(self, engines_per_entry=None, shared=False, units=False, **settings):
        self.now = 0
        self.events, self.pulses, self.cpu_requests = [], [], []
        self.cpu_interrupts = dict.fromkeys(CpuInterrupt, False)
        self.host_interrupt = False
        self.window = {}
        self.tickets_issued = 0
        self._agenda, self._actions = [], {}
        self.memories = {
            name: BenchMemory(name, base, size_bytes)
            for name, base, size_bytes in (
                ("itcm", ITCM, 16 << 10),
                ("dtcm", DTCM, 32 << 10),
                ("retention", RETENTION, 4 << 10),
                ("tensor", TENSOR, TENSOR_BYTES),
                ("ddr", DDR, DDR_BYTES),
            )
        }
        self.blocks = {}
        for entry, (type_name, count, line, usual) in (
            _BLOCKS | (_UNITS if units else {}) | (_SERVICES if shared else {})
        ).items():
            block_type = catalog.block_type(type_name)
            chosen = block_type.settings_type(**usual | settings.get(entry, {}))
            for index in range((engines_per_entry or count) if count else 1):
                name = f"{entry}{index}" if count else entry
                placement = Placement(name, 0, None if line is None else line + index, index)
                self.blocks[name] = block_type(self, placement, chosen)
        for block in self.blocks.values():
            block.connect()
        (self._sink,) = (b for b in self.blocks.values() if isinstance(b, InterruptSink))

    def after(self, delay_cycles, action):
        assert delay_cycles >= 0
        self.tickets_issued += 1
        self._actions[self.tickets_issued] = action
        heapq.heappush(self._agenda, (self.now + delay_cycles, self.tickets_issued))
        return self.tickets_issued

    def cancel(self, ticket):
        self._actions.pop(ticket, None)

    def emit(self, event):
        self.events.append(event)

    def read(self, address, length_bytes):
        return self.memories["ddr"].read(address, length_bytes)

    def write(self, address, data):
        self.memories["ddr"].write(address, data)

    def pulse(self, line):
        self.pulses.append(line)
        self._sink.latch(line)

    def set_cpu_interrupt(self, interrupt, level):
        self.cpu_interrupts[interrupt] = level

    def set_host_interrupt(self, level):
        self.host_interrupt = level

    def map_window_page(self, window_address, target_address):
        self.window.pop(window_address, None)
        if target_address is not None:
            self.window[window_address] = target_address

    def hold_cpu(self):
        self.cpu_requests.append("hold")

    def restart_cpu(self):
        self.cpu_requests.append("restart")

    def advance(self, cycles):
        end = self.now + cycles
        while self._agenda and self._agenda[0][0] <= end:
            self._run_next_action()
        self.now = end

    def settle(self):
        """Run until nothing is left to happen."""
        while self._actions:
            self._run_next_action()

    def next_due(self):
        """The cycle of the next action, or None."""
        while self._agenda and self._agenda[0][1] not in self._actions:
            heapq.heappop(self._agenda)
        return self._agenda[0][0] if self._agenda else None

    def step(self, cycle):
        """Run one action that is due by the cycle, or else go to it. Returns whether one ran."""
        due = self.next_due()
        if due is None or due > cycle:
            self.now = cycle
            return False
        self._run_next_action()
        return True

    def _run_next_action(self):
        cycle, ticket = heapq.heappop(self._agenda)
        if ticket in self._actions:
            self.now = cycle
            self._actions.pop(ticket)()

    def events_of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def map(self, context_id, device_address, physical_address, length_bytes, access="rw"):
        iommu = self.blocks["iommu"]
        iommu.write(IommuRegisters.DEVICE_ADDRESS, device_address)
        iommu.write(IommuRegisters.PHYSICAL_ADDRESS, physical_address)
        iommu.write(IommuRegisters.LENGTH_BYTES, length_bytes)
        bits = {"r": IommuRegisters.UPDATE_READ, "w": IommuRegisters.UPDATE_WRITE}
        iommu.write(IommuRegisters.UPDATE, context_id | sum(bits[letter] for letter in access))

    def start(self, engine, job):
        self.memories["dtcm"].write(DTCM, job.pack())
        self.blocks[engine].write(EngineRegisters.START, DTCM)

    def run(self, engine, job):
        """Run a job to its end, and return its JobEnded."""
        self.start(engine, job)
        self.settle()
        return self.events[-1]

    def state(self, engine):
        return EngineState(self.blocks[engine].read(EngineRegisters.STATE))
