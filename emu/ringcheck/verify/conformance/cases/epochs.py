"""EPOCH: nothing of an earlier epoch counts in a later one."""

from ringcheck.verify.conformance.case import case
from ringcheck.verify.conformance.probe import Probe, command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status


@case("EPOCH-004")
def wait_on_a_stale_token(probe: Probe) -> None:
    """Make a token, reset the device, make another, and wait on the first."""
    context = probe.context()
    queue, token = probe.queue(context), probe.token(context)
    probe.reset()
    probe.token(context)
    probe.expect(queue, command(Opcode.TOKEN_WAIT, token=token, value=1), Status.STALE_EPOCH)
