"""The two blocks of the jobbox chip."""

from ringcheck import Block, BusError

JOB, GO, RESULT, READY = 0x00, 0x10, 0x14, 0x18
SOURCE, DESTINATION, LENGTH, STATE = 0x0, 0x4, 0x8, 0xC
IDLE, BUSY, FAILED = range(3)


class JobMailbox(Block):
    """Four words of job. GO interrupts the controller, and RESULT the host, while not zero."""

    faults = ("warm_reset", "spurious_doorbell")

    def connect(self):
        self.words = dict.fromkeys(range(JOB, READY + 4, 4), 0)

    def read(self, offset):
        if offset not in self.words:
            raise BusError
        return self.words[offset]

    def write(self, offset, value):
        if offset not in self.words:
            raise BusError
        self.words[offset] = value
        self.set_interrupt(self.words[GO] != 0)
        self.soc.set_host_interrupt(self.words[RESULT] != 0)

    def inject(self, fault, amount):
        if fault == "spurious_doorbell":
            self.raise_interrupt()
            return
        for offset in self.words:
            self.write(offset, 0)
        self.soc.restart_cpu()  # The copier is not reset.


class Copier(Block):
    """A write to LENGTH starts a copy, and one to STATE stops it."""

    faults = ("error", "spurious_interrupt", "disarm")

    def connect(self):
        self.words = dict.fromkeys((SOURCE, DESTINATION, LENGTH, STATE), 0)
        self.ticket = None
        self.must_fail = False

    def read(self, offset):
        if offset not in self.words:
            raise BusError
        return self.words[offset]

    def write(self, offset, value):
        if offset == STATE:
            self.stop(IDLE)
        elif offset not in self.words or self.words[STATE] == BUSY:
            raise BusError
        else:
            self.words[offset] = value
        if offset == LENGTH:
            source, destination = self.words[SOURCE], self.words[DESTINATION]
            self.begin_dma(
                reads=[range(source, source + value)],
                writes=[range(destination, destination + value)],
            )
            self.words[STATE] = BUSY
            self.ticket = self.soc.after(50 + value, self.land)

    def land(self):
        shared = self.soc.memories["shared"]
        source, destination, length, _ = self.words.values()
        is_good = shared.holds(source, length) and shared.holds(destination, length)
        is_good, self.must_fail = is_good and not self.must_fail, False
        if is_good:
            shared.write(destination, shared.read(source, length))
        self.stop(IDLE if is_good else FAILED)
        self.raise_interrupt()

    def stop(self, state):
        self.soc.cancel(self.ticket)
        if self.words[STATE] == BUSY:
            self.end_dma()
        self.words[STATE] = state

    def inject(self, fault, amount):
        if fault == "spurious_interrupt":
            self.raise_interrupt()
        else:
            self.must_fail = fault == "error"


DEVICES = {"job_mailbox": JobMailbox, "copier": Copier}
