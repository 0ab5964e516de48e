"""mailbox.v against the Python mailbox."""

from ringcheck_models.block import ResetKind
from ringcheck_models.events import HostInterrupted
from ringcheck_protocol.registers import MailboxRegisters as Registers
from support.bench_soc import BenchSoc
from support.register_scoreboard import BUS_POINTS, RegisterScoreboard
from support.rtl_bench import Coverage, bench_test, rounds

CLOCKS = 3000
DOORBELLS = {
    getattr(Registers, name) + 4 * queue: f"{name}[{queue}]"
    for name in ("SUBMITTED", "CONSUMED")
    for queue in range(Registers.SUBMITTED_COUNT)
}
PLAIN = (Registers.IMAGE_ADDRESS, Registers.CONTROL_ADDRESS, Registers.BOOT_EPOCH)
POINTS = (
    *DOORBELLS.values(),
    "doorbell rung with its old value",
    "sequence number wraps",
    "request",
    "host interrupt raised by high bits alone",
    "host interrupt raised while high",
    "host interrupt lowered",
    "cold reset with an access waiting",
)


class MailboxScoreboard(RegisterScoreboard):
    outputs = ("irq", "host_interrupt", "host_interrupted")
    inputs = wakers = ("cold_reset",)

    def new_model(self):
        self.soc = BenchSoc()
        return self.soc.blocks["mailbox"]

    def random_access(self):
        dice = self.dice
        word = dice.choice((0, 1, 0xFFFF, 0xFFFF_FFFF, 1 << dice.randrange(32)))
        word = dice.choice((word, dice.getrandbits(32)))
        kind = dice.random()
        if kind < 0.15:
            return 4 * dice.randrange(64), word
        if kind < 0.3:
            return dice.choice((*PLAIN, Registers.REQUEST)), word
        if kind < 0.45:
            return Registers.HOST_INTERRUPT, dice.choice((0, 1, word << 16 & 0xFFFF_FFFF, word))
        if kind < 0.6:
            return Registers.SUBMITTED, dice.choice((0x1_FFFF, 0x1_0000))
        return dice.choice(list(DOORBELLS)), word

    def drive(self, resetting):
        self.dut.cold_reset.value = self.dice.random() < 0.006

    def begin_edge(self, before):
        self.soc.events.clear()
        self.soc.pulses.clear()
        if before["cold_reset"]:
            self.coverage.hit("cold reset with an access waiting", self.has_access_waiting)
            self.model.reset(ResetKind.COLD)
        return not before["cold_reset"]

    def note_write(self, offset, value):
        hit = self.coverage.hit
        hit("request", offset == Registers.REQUEST)
        if offset in DOORBELLS:
            old = self.model.read(offset)
            hit(DOORBELLS[offset])
            hit("doorbell rung with its old value", value == old)
            hit("sequence number wraps", old & 0xFFFF == 0xFFFF and value & 0xFFFF == 0)
        elif offset == Registers.HOST_INTERRUPT:
            hit("host interrupt raised by high bits alone", value and not value & 0xFFFF)
            hit("host interrupt raised while high", value and self.soc.host_interrupt)
            hit("host interrupt lowered", not value and self.soc.host_interrupt)

    def expected_outputs(self):
        return {
            "irq": sum(1 << line for line in self.soc.pulses),
            "host_interrupt": self.soc.host_interrupt,
            "host_interrupted": len(self.soc.events_of(HostInterrupted)),
        }


@bench_test(max_clocks=CLOCKS + 10)
async def random_traffic(dut):
    with Coverage(*BUS_POINTS, *POINTS) as coverage:
        await MailboxScoreboard(dut, coverage).run(rounds(CLOCKS))
