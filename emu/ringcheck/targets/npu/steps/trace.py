"""The step that writes a trace ring's `consumed`, rightly or wrongly."""

from __future__ import annotations

from ringcheck.scenario import Inconclusive, Step
from ringcheck.scenario.keys import Integer, key
from ringcheck.targets.npu.session import RingSession
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.trace import TraceHeader


@frozen
class ConsumeTrace(Step):
    action = "consume_trace"
    unread: int = key(Integer(), 0)
    """How far `consumed` is left behind `written`, modulo 2**32."""

    def play(self, session: RingSession) -> None:
        trace, transport = session.device.trace, session.transport
        if not trace.plan.entries:
            raise Inconclusive("there is no trace ring")
        trace.drain()
        header = TraceHeader.unpack(transport.read(trace.plan.address, TraceHeader.size_bytes))
        consumed = (header.written - self.unread) & 0xFFFF_FFFF
        address = trace.plan.address + TraceHeader.offset_of("consumed")
        transport.write(address, consumed.to_bytes(4, "little"))
        session.tell(f"Set the trace ring's consumed count to {consumed:,}.")
