"""A seeded host that does anything the specification has an answer for, at any moment."""

import random

from ringcheck.targets.npu.driver.raw_queue import RawQueue
from ringcheck.targets.npu.emulated_device import raw_device
from ringcheck_protocol import commands, mailbox
from ringcheck_protocol.constants import (
    FIRST_BINDING_HANDLE,
    TENSOR_HANDLE,
    Status,
    next_nonzero,
)
from ringcheck_protocol.registers import TIMER_BASE
from ringcheck_protocol.rings import Descriptor

BUFFER_BYTES = 1024
SHARE_BYTES = 4096
ENGINE_FAULTS = ("hang", "error", "error", "late", "late", "drop_interrupt", "drop_interrupt")


class EpochOver(Exception):
    pass


class Client:
    """One context."""

    def __init__(self, context_id, handle):
        self.id, self.handle = context_id, handle
        self.buffers, self.tokens, self.queues = [], [], []
        self.code = self.code_address = self.code_used = 0


class UnrulyHost:
    def __init__(self, bench):
        self.bench = bench
        self.raw = raw_device(bench)
        self.random = random.Random(0)
        self.boot_epoch = 0xFFFE
        self.statuses = set()
        self.engines = [name for name in bench.machine.blocks if name.startswith(("dma", "core"))]
        self.set_up()

    def play(self, seed, steps):
        self.random.seed(seed)
        actions = {
            self.submit: 45,
            self.pause: 25,
            self.collect: 10,
            self.ask: 8,
            self.inject: 4,
            self.misring: 2,
            self.scribble: 2,
            self.sleep: 2,
            self.reset: 1,
        }
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            try:
                action(self.random.choice(self.clients))
                if self.raw.has_epoch_ended():
                    raise EpochOver
            except EpochOver:
                self.set_up()
        self.run(5_000_000)
        self.bench.chip.transport.close()

    def run(self, cycles):
        self.raw.wait_until(lambda: False, cycles)

    def request(self, request):
        reply = self.raw.request(request)
        if reply is None or self.raw.has_epoch_ended():
            raise EpochOver
        return reply

    def set_up(self):
        raw = self.raw
        for _ in range(30):
            if raw.is_held():
                if raw.announced_epoch():
                    self.boot_epoch = next_nonzero(raw.announced_epoch())
                raw.start(self.boot_epoch)
            if not raw.await_announcement():
                if not raw.is_held():
                    raw.cold_reset()
                continue
            try:
                features = self.random.choice([63] * 7 + [self.random.randrange(256)])
                if self.request(mailbox.Hello(features=features)).status != Status.OK:
                    self.request(mailbox.Hello(features=features))
                self.clients = [self.make_client(1, 3), self.make_client(2, 2)]
                return
            except EpochOver:
                continue
        raise AssertionError("the device did not come up")

    def make_client(self, context_id, queue_count):
        request = mailbox.CreateContext(context_id=context_id, tensor_bytes=SHARE_BYTES)
        client = Client(context_id, self.request(request).handle)
        for permissions in (3, 3, 3, 1):
            client.buffers.append(self.map_buffer(client, BUFFER_BYTES, permissions)[0])
        client.code, client.code_address = self.map_buffer(client, 16384, 5)
        for value in (0, 0xFFFF_FFFE):
            request = mailbox.CreateToken(context=client.handle, value=value)
            client.tokens.append(self.request(request).handle)
        for index in range(queue_count):
            plan = mailbox.CreateQueue(
                context=client.handle,
                index=4 * (context_id - 1) + index,
                descriptor_entries=self.random.choice((2, 4, 16)),
                completion_entries=self.random.choice((2, 4, 16)),
                first_sequence=self.random.choice((0, 0xFFFD)),
                generation=self.random.choice((1, 0xFFFF)),
            )
            queue = RawQueue(self.raw, plan)
            queue.restart(plan.generation)
            queue.handle = self.request(queue.plan).handle
            client.queues.append(queue)
        return client

    def map_buffer(self, client, size_bytes, permissions):
        address = self.raw.memory.allocate(size_bytes)
        self.bench.chip.transport.write(address, self.random.randbytes(size_bytes))
        if self.random.random() < 0.97:
            self.raw.iommu_map(client.id, address, address, size_bytes, permissions)
        request = mailbox.MapBuffer(
            context=client.handle,
            device_address=address,
            physical_address=address,
            length_bytes=size_bytes,
            permissions=permissions,
        )
        return self.request(request).handle, address

    # Commands

    def operand(self, client, depth):
        choices = [*client.buffers, TENSOR_HANDLE, TENSOR_HANDLE]
        return self.random.choice(choices + [FIRST_BINDING_HANDLE] * 2 * (depth > 0))

    def transfer(self, client, depth):
        pick, below = self.random.choice, self.random.randrange
        row_bytes = pick((1, 7, 16, 40))
        fields = {
            "destination": self.operand(client, depth),
            "destination_offset": below(300, 700),
            "destination_row_stride": pick((40, 48, -40)),
            "destination_plane_stride": pick((128, -128)),
            "row_bytes": row_bytes,
            "rows": pick((1, 1, 3)),
            "planes": pick((1, 1, 2)),
        }
        if below(2):
            return commands.Fill(pattern=below(2**32), **fields)
        return commands.Copy(
            source=self.operand(client, depth),
            source_offset=below(1000),
            source_row_stride=pick((0, 3, -5)),
            source_plane_stride=pick((0, 9)),
            **fields,
        )

    def layer(self):
        pick = self.random.choice
        places = {"input_offset": 300, "output_offset": pick((2048, 3000))}
        trained = {"weights_offset": 400, "scales_offset": 320, "input_zero_point": pick((0, -7))}
        channels = pick((2, 16, 18))
        shape = {"input_height": 4, "input_width": 3, "output_height": 2, "output_width": 3}
        shape |= {"kernel_height": 3, "kernel_width": 2, "pad_left": 1, "output_channels": channels}
        return pick(
            (
                commands.Conv2d(input_channels=2, **shape, **places, **trained),
                commands.DepthwiseConv2d(input_channels=2, **shape, **places, **trained),
                commands.AveragePool2d(input_channels=channels, **shape, **places),
                commands.FullyConnected(
                    rows=2, input_channels=9, output_channels=channels, **places, **trained
                ),
                commands.Softmax(rows=3, channels=channels, table_offset=256, **places),
            )
        )

    def command(self, client, depth=0):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.35:
            return self.transfer(client, depth)
        if roll < 0.47:
            return self.layer()
        if roll < 0.7:
            kind = pick((commands.TokenWait, commands.TokenSignal, commands.TokenSignal))
            value = pick((0, 1, 1, 2, 3, 4, 0xFFFF_FFFF, 0x8000_0001))
            return kind(token=pick(client.tokens), value=value)
        if roll < (0.87 if depth == 0 else 0.76) and depth < 5 and client.code_used < 12000:
            return self.call(client, depth)
        if roll < 0.96 and depth == 0:
            queue = pick(client.queues)
            sequence = queue.sequence(queue.taken + pick((0, 0, 1, 2)))
            cancel = commands.Cancel(
                queue=queue.handle, queue_generation=queue.generation, sequence=sequence
            )
            return pick((cancel, cancel, commands.ReadCounter(counter=self.random.randrange(5))))
        return pick((commands.Nop(), commands.Barrier()))

    def body(self, client, depth, in_loop=False):
        records = b""
        for _ in range(self.random.randint(1, 4)):
            if self.random.random() < 0.15 and depth < 5:
                inner = self.body(client, depth + 1, in_loop=True)
                loop = commands.Loop(
                    iterations=self.random.randint(1, 4),
                    body_bytes=len(inner),
                    source_step=8,
                    destination_step=-8,
                )
                records += self.damaged(loop.encode(), 0.03) + inner
                continue
            command, flags = self.command(client, depth), 0
            if isinstance(command, commands.Copy | commands.Fill):
                flags = self.random.randrange(4 if in_loop else 2)
            elif command.opcode >= commands.Opcode.CONV_2D:
                flags = self.random.randrange(2)
            records += self.damaged(command.encode(flags), 0.03)
        return records

    def call(self, client, depth):
        records = self.body(client, depth + 1)
        offset, client.code_used = client.code_used, client.code_used + len(records)
        self.bench.chip.transport.write(client.code_address + offset, records)
        return commands.Call(
            buffer=client.code,
            offset=offset + 2 * (self.random.random() < 0.03),  # Now and then MISALIGNED.
            body_bytes=len(records),
            binding_count=1,
            bindings=(self.random.choice(client.buffers), *[0] * 7),
        )

    def damaged(self, data, chance):
        if self.random.random() >= chance:
            return data
        changed = bytearray(data)
        place = self.random.randrange(len(data))
        changed[place] = self.random.choice((0, 1, 0x80, 0xFF, (data[place] + 1) % 256))
        return bytes(changed)

    # Actions

    def submit(self, client):
        queue = self.random.choice(client.queues)
        if queue.is_full:
            return
        deadline_cycles = self.random.choice((0, 0, 0, 0, 50, 20_000, 300_000))
        descriptor = queue.descriptor(self.command(client), deadline_cycles, queue.written + 77)
        queue.write(Descriptor.unpack(self.damaged(descriptor.pack(), 0.15)))
        queue.ring()

    def pause(self, _):
        self.run(self.random.randrange(self.random.choice((300, 3000, 30_000))))

    def sleep(self, _):
        self.run(self.random.randrange(3_500_000))

    def collect(self, client):
        for queue in client.queues:
            is_quarantined = False
            while completion := queue.take():
                self.statuses.add(completion.status)
                is_quarantined |= completion.status == Status.QUARANTINED
            queue.acknowledge()
            if is_quarantined:
                self.reset_queue(queue)

    def reset_queue(self, queue):
        reply = self.request(mailbox.ResetQueue(handle=queue.handle))
        if reply.status == Status.OK:
            queue.restart(reply.value)

    def ask(self, client):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.25:
            self.request(mailbox.ReadToken(handle=pick(client.tokens)))
        elif roll < 0.45:
            index = self.random.randrange(len(client.buffers))
            if self.request(mailbox.UnmapBuffer(handle=client.buffers[index])).status == Status.OK:
                client.buffers[index] = self.map_buffer(client, BUFFER_BYTES, 3)[0]
        elif roll < 0.5:
            if self.request(mailbox.UnmapBuffer(handle=client.code)).status == Status.OK:
                client.code, client.code_address = self.map_buffer(client, 16384, 5)
        elif roll < 0.6:
            if self.request(mailbox.DestroyToken(handle=client.tokens[0])).status == Status.OK:
                client.tokens[0] = self.request(mailbox.CreateToken(context=client.handle)).handle
        elif roll < 0.72:
            self.reset_queue(pick(client.queues))
        elif roll < 0.76:
            self.request(mailbox.DestroyContext(handle=client.handle))
            self.clients[client.id - 1] = self.make_client(client.id, len(client.queues))
        elif roll < 0.79:
            self.request(mailbox.DestroyQueue(handle=pick(client.queues).handle))
        else:
            address = self.raw.memory.allocate(4096)
            request = pick(
                (
                    mailbox.Hello(),
                    mailbox.CreateContext(context_id=pick((1, 3, 4)), tensor_bytes=1 << 16),
                    mailbox.CreateToken(context=client.handle),
                    mailbox.MapBuffer(
                        context=client.handle,
                        physical_address=address,
                        length_bytes=64,
                        permissions=1,
                    ),
                    client.queues[0].plan,
                )
            )
            message = self.raw.message(request)
            data = message.pack()
            self.request(message.unpack(data[:4] + self.damaged(data[4:32], 0.8) + data[32:]))

    def inject(self, _):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.75:
            self.bench.chip.transport.inject(
                pick(self.engines), pick(ENGINE_FAULTS), pick((100, 30_000, 2_500_000))
            )
        elif roll < 0.83:
            self.bench.chip.transport.inject(
                pick(self.engines), pick(("stuck", "stuck_until_cold"))
            )
        elif roll < 0.9:
            fault = pick(("hang", "error", "late", "stuck"))
            self.bench.chip.transport.inject("code_dma", fault, pick((100, 200_000)))
        elif roll < 0.95:
            self.bench.chip.transport.inject("mailbox", "spurious_doorbell")
        else:
            self.bench.chip.transport.inject("cpu", pick(("stall", "livelock")))

    def misring(self, client):
        pick = self.random.choice
        queue = pick(client.queues)
        epoch = pick((self.raw.epoch, self.raw.epoch, 9))
        value = epoch << 16 | queue.sequence(queue.written + pick((-2, -1, 0, 1, 3, 17, 300)))
        pick((self.raw.write_submitted, self.raw.write_consumed))(queue.plan.index, value)

    def scribble(self, client):
        queue, roll = self.random.choice(client.queues), self.random.random()
        if roll < 0.4:
            address = queue.descriptor_address(queue.sequence(queue.taken))
            self.bench.chip.transport.write(
                address + self.random.randrange(64), self.random.randbytes(1)
            )
        elif roll < 0.9:
            address = client.code_address + self.random.randrange(client.code_used + 1)
            self.bench.chip.transport.write(address, self.random.randbytes(1))
        else:
            self.bench.chip.transport.write_register(
                TIMER_BASE, 2**32 - self.random.randrange(1, 50_000)
            )

    def reset(self, _):
        for _ in range(self.random.choice((1, 1, 2, 3))):
            self.bench.chip.transport.inject(
                "reset", self.random.choice(("warm_reset",) * 3 + ("cold_reset",))
            )
            self.pause(None)
        raise EpochOver
