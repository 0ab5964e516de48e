"""reset_controller.v against the Python reset controller."""

from ringcheck_models.block import ResetKind
from ringcheck_models.events import ChipReset, ControllerReleased, EngineReset
from ringcheck_protocol.registers import ResetControllerRegisters as Registers
from support.bench_soc import BenchSoc
from support.register_scoreboard import BUS_POINTS, RegisterScoreboard
from support.rtl_bench import Coverage, bench_test, rounds

CLOCKS = 6000
TIME_WRAP = 1 << 64
WARM, COLD, RELEASE = Registers.REQUEST_WARM, Registers.REQUEST_COLD, Registers.REQUEST_RELEASE
COUNTS = (Registers.BARK_CYCLES, Registers.BITE_CYCLES)
ENGINE_BITS = {
    **{f"dma{index}": 1 << Registers.ENGINE_RESET_DMA_SHIFT + index for index in range(8)},
    **{f"core{index}": 1 << Registers.ENGINE_RESET_CORE_SHIFT + index for index in range(8)},
    "code_dma": Registers.ENGINE_RESET_CODE_DMA,
    "vision": Registers.ENGINE_RESET_VISION,
    "audio": Registers.ENGINE_RESET_AUDIO,
}
POINTS = (
    *(f"reset of {engine}" for engine in ENGINE_BITS),
    "release",
    "release while running",
    "warm request",
    "warm request and release while held",
    "cold request beats a warm one",
    "reset stops the watchdog",
    "bark",
    "bite",
    "bite while held",
    "bark and bite on one cycle",
    "time jumps past both deadlines",
    "one cycle short of a deadline",
    "exactly at a deadline",
    "access waits for the watchdog",
    "feed while counting",
    "new count while counting",
    "zero stops a count",
    "largest count",
    "deadline past a 32-bit carry",
    "deadline past the timebase's wrap",
)


class ResetControllerScoreboard(RegisterScoreboard):
    outputs = (
        *("irq", "bite", "warm_reset", "cold_reset", "cause", "held", "released"),
        *("engine_reset", "due_valid", "due_cycles"),
    )
    inputs = ("time_cycles",)
    driven_time = 0

    def new_model(self):
        self.soc = BenchSoc(engines_per_entry=8, units=True)
        self.acted = False
        self.time = 0  # What the latest edge saw. Unlike `time_cycles`, it never wraps.
        return self.soc.blocks["reset"]

    def random_access(self):
        dice = self.dice
        kind = dice.random()
        if kind < 0.06:
            return 4 * dice.randrange(dice.choice((8, 64))), dice.getrandbits(32)
        if kind < 0.2:
            bits = dice.choice((RELEASE, RELEASE, dice.randrange(8), dice.getrandbits(32)))
            return Registers.REQUEST, bits
        if kind < 0.25:
            return Registers.ENGINE_RESET, dice.getrandbits(32)
        if kind < 0.3:
            return Registers.STATUS, dice.getrandbits(32)
        if kind < 0.7:
            cycles = dice.choice((0, 1, 5, 5, 5, 6, 0xFFFF_FFFF, dice.getrandbits(32)))
            return dice.choice(COUNTS), cycles
        return Registers.FEED, dice.choice((0, dice.getrandbits(32)))

    def drive(self, resetting):
        dice, due = self.dice, self.soc.next_due()
        if resetting:
            self.driven_time = dice.choice((1 << 32, TIME_WRAP)) - dice.randrange(100)
        elif due is not None and dice.random() < 0.1:
            ahead = (due + dice.choice((-1, -1, 0, 1, 1 << 33)) - self.driven_time) % TIME_WRAP
            self.driven_time += ahead if ahead < 1 << 34 else 0
        else:
            self.driven_time += dice.choice((0, 1))
        self.dut.time_cycles.value = self.driven_time % TIME_WRAP

    def begin_edge(self, before):
        soc, hit = self.soc, self.coverage.hit
        soc.events.clear()
        soc.pulses.clear()
        self.time = self._unwrap(before["time_cycles"])
        due = soc.next_due()
        barked = self.acted and before["irq"]
        self.acted = soc.step(self.time)
        following = soc.next_due()
        hit("one cycle short of a deadline", due == self.time + 1)
        hit("exactly at a deadline", due == self.time)
        if self.acted:
            hit("bark" if soc.pulses else "bite")
            hit("bite while held", not soc.pulses and self._is_held())
            hit("bark and bite on one cycle", soc.pulses and following == due)
            hit("time jumps past both deadlines", barked and due < self.time - (1 << 32))
            hit("access waits for the watchdog", self.has_access_waiting)
        return not self.acted

    def note_write(self, offset, value):
        hit, held = self.coverage.hit, self._is_held()
        is_counting = self.soc.next_due() is not None
        if offset == Registers.REQUEST:
            bits = value & (WARM | COLD | RELEASE)
            hit("release" if held else "release while running", bits == RELEASE)
            hit("warm request", bits & (WARM | COLD) == WARM and not held)
            hit("warm request and release while held", bits == WARM | RELEASE and held)
            hit("cold request beats a warm one", bits & (WARM | COLD) == WARM | COLD and not held)
            hit("reset stops the watchdog", bits & (WARM | COLD) and is_counting and not held)
        elif offset in COUNTS:
            hit("new count while counting" if value else "zero stops a count", is_counting)
        elif offset == Registers.FEED:
            longest = max(map(self.model.read, COUNTS))
            hit("feed while counting", is_counting)
            hit("largest count", longest == 0xFFFF_FFFF)
            hit("deadline past a 32-bit carry", self.time < 1 << 32 <= self.time + longest)
            hit("deadline past the timebase's wrap", self.time < TIME_WRAP <= self.time + longest)

    def expected_outputs(self):
        soc, due = self.soc, self.soc.next_due()
        resets = [event.reset_kind for event in soc.events_of(ChipReset)]
        engines = [event.source for event in soc.events_of(EngineReset)]
        for engine in engines:
            self.coverage.hit(f"reset of {engine}")
        return {
            "irq": len(soc.pulses),
            "bite": self.acted and not soc.pulses,
            "warm_reset": resets.count(ResetKind.WARM),
            "cold_reset": resets.count(ResetKind.COLD),
            "cause": self.model.read(Registers.STATUS) & Registers.STATUS_CAUSE,
            "held": self._is_held(),
            "released": len(soc.events_of(ControllerReleased)),
            "engine_reset": sum(ENGINE_BITS[engine] for engine in engines),
            "due_valid": due is not None,
        } | ({} if due is None else {"due_cycles": due % TIME_WRAP})

    def has_work(self, sample):
        due = self.soc.next_due()
        return self.acted or (due is not None and due <= self._unwrap(sample["time_cycles"]))

    def _unwrap(self, time_cycles):
        return self.time + (time_cycles - self.time) % TIME_WRAP

    def _is_held(self):
        return bool(self.model.read(Registers.STATUS) & Registers.STATUS_HELD)


@bench_test(max_clocks=CLOCKS + 10)
async def random_traffic(dut):
    with Coverage(*BUS_POINTS, *POINTS) as coverage:
        await ResetControllerScoreboard(dut, coverage).run(rounds(CLOCKS))
