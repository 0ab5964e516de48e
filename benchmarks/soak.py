"""Many commands on every queue, among hangs and resets: no result may be lost or come twice.

The monitors watch the device's side. This checks the host's: each command has one result, of a
kind that the faults explain, and each completion on the bus became the result of one command.
"""

import argparse
import resource
import sys
import time
from collections import Counter, deque
from random import Random

import ringcheck
from ringcheck import Status
from ringcheck.machine.events import WatchedAccesses
from ringcheck_protocol.commands import Barrier, Copy, Fill, Nop, ReadCounter
from ringcheck_protocol.constants import MAX_QUEUES, PRIORITY_LEVELS
from ringcheck_protocol.rings import Completion

BUFFER_BYTES = 64
IN_FLIGHT = 12
FAULTS = ("hang",) * 4 + ("stuck", "stuck_until_cold", "warm_reset", "cold_reset", "stall")
EXPLAINED = {
    Status.OK,
    Status.ENGINE_TIMEOUT,
    Status.QUARANTINED,
    Status.DEVICE_RESET,
    Status.DISCARDED,
}
ALLOWED_GROWTH = 1.1


class Lane:
    """One queue, with buffers of its own."""

    def __init__(self, context, priority):
        self.queue = context.queue(priority)
        self.source, self.destination = (context.buffer(BUFFER_BYTES) for _ in range(2))
        self.unfinished = deque()

    def submit(self, random):
        source, destination = self.source.handle, self.destination.handle
        roll, row_bytes = random.random(), random.randint(1, BUFFER_BYTES)
        if roll < 0.25:
            command = Copy(source=source, destination=destination, row_bytes=row_bytes)
        elif roll < 0.5:
            command = Fill(destination=source, row_bytes=row_bytes, pattern=random.getrandbits(32))
        else:
            command = random.choice((Nop(), Barrier(), ReadCounter()))
        self.unfinished.append(self.queue.submit(command))

    def settle(self, keep, statuses):
        """Count results, oldest first, until only `keep` are unfinished. Returns the completed."""
        completed = 0
        while len(self.unfinished) > keep:
            submission = self.unfinished.popleft()
            statuses[submission.wait().status] += 1
            if submission.completion is not None:
                assert submission.completion.correlation_id == submission.correlation_id
                completed += 1
        if self.queue.is_quarantined:
            self.queue.reset()
        return completed


class PhaseCounter:
    """Counts completions where the firmware publishes them, with no help from the driver."""

    def __init__(self, machine, lanes):
        self.published = 0
        self._phases = {
            lane.queue.raw.completion_address(slot) + Completion.offset_of("phase")
            for lane in lanes
            for slot in range(lane.queue.raw.plan.completion_entries)
        }
        machine.subscribe(WatchedAccesses, self._count)  # The monitors watch all of DDR.

    def _count(self, batch):
        for access in batch.accesses:
            self.published += access.is_write and access.address in self._phases


def inject(device, random):
    fault = random.choice(FAULTS)
    block = {"stall": "cpu", "warm_reset": "reset", "cold_reset": "reset"}.get(fault)
    device.inject(block or random.choice(("dma0", "dma1")), fault)
    return fault


def soak(commands, faults, seed, on_tenth=lambda done: None):
    """The results by status, the faults by kind, and how many recoveries there were."""
    random, statuses, injected, completed = Random(seed), Counter(), Counter(), 0
    moments = set(random.sample(range(commands), faults))
    with ringcheck.open_device() as device:
        contexts = [device.context() for _ in range(MAX_QUEUES // 2)]
        lanes = [Lane(contexts[n // 2], n % PRIORITY_LEVELS) for n in range(MAX_QUEUES)]
        bus = PhaseCounter(device.bench.machine, lanes)
        for number in range(commands):
            lane = random.choice(lanes)
            lane.submit(random)
            if number in moments:
                injected[inject(device, random)] += 1
            if len(lane.unfinished) >= IN_FLIGHT:
                completed += lane.settle(random.randrange(IN_FLIGHT), statuses)
            if (number + 1) % (commands // 10) == 0:
                on_tenth(number + 1)
        completed += sum(lane.settle(0, statuses) for lane in lanes)
        device.run(5_000_000)  # Time for a completion too many to show.
    assert statuses.total() == commands
    assert completed == bus.published
    assert set(statuses) <= EXPLAINED, statuses
    return statuses, injected, device.counts.recoveries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments, start, peaks = parser.parse_args(), time.monotonic(), []

    def report(done):
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        print(f"{done:>9,} commands {time.monotonic() - start:5.0f} s {peaks[-1]:6.1f} MiB")

    statuses, injected, recoveries = soak(**vars(arguments), on_tenth=report)
    print("Results:", ", ".join(f"{count:,} {each.name}" for each, count in statuses.items()))
    print("Faults:", ", ".join(f"{count} {fault}" for fault, count in injected.items()))
    print(f"{recoveries} recoveries. Peak memory is {peaks[-1] / peaks[0]:.3f} times the first.")
    return int(peaks[-1] > ALLOWED_GROWTH * peaks[0])


if __name__ == "__main__":
    sys.exit(main())
