"""A timeline token, by which the queues of a context wait for one another."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ringcheck_protocol.constants import handle_epoch
from ringcheck_protocol.mailbox import CreateToken, DestroyToken, ReadToken

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.context import Context


class Token:
    """It lives for one epoch. The work that would have signalled it is lost in a reset too."""

    def __init__(self, context: Context, value: int) -> None:
        device = context.device
        self.context = context
        self.handle = device.call(lambda: CreateToken(context=context.handle, value=value)).handle
        self._is_freed = False

    @property
    def is_stale(self) -> bool:
        return handle_epoch(self.handle) != self.context.device.epoch

    def read(self) -> int:
        """Its value. A stale token raises StatusError."""
        return self.context.device.call(lambda: ReadToken(handle=self.handle)).value

    def free(self) -> None:
        """Raises StatusError with BUSY while a command waits on it."""

        def destroy() -> None:
            if self.context.handle and not self._is_freed and not self.is_stale:
                self.context.device.request_once(DestroyToken(handle=self.handle))

        self.context.device.despite_resets(destroy)
        self._is_freed = True
