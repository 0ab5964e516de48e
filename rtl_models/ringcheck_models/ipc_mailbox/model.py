"""A mailbox with two channels each way, as between a host and a remote processor."""

from functools import reduce
from operator import or_

from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.events import HostNotified
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock
from ringcheck_protocol.frozen import frozen

CHANNELS = (0, 1)


@frozen
class IpcMailboxSettings(MappedSettings):
    sharing_fields = ("notify",)

    notify: str = ""
    """The controller writes here to interrupt the host."""
    status: str = ""
    """It has a channel's `kick_bits` while a kick waits. The controller is then interrupted."""
    clear: str | None = None
    """Ones that are written here clear those bits of `status`."""
    enable: str | None = None
    """Only the bits of `status` that are set here interrupt."""
    disable: str | None = None
    """Ones that are written here clear those bits of `enable`."""
    mask: str | None = None
    """The bits of `status` that are set here do not interrupt."""
    receive: str | None = None
    """Each read takes the oldest kick, and gives its channel's `kick_values`."""
    waiting: str | None = None
    """How many kicks `receive` holds."""
    kick_bits: tuple[int, ...] = (1, 2)
    kick_values: tuple[int, ...] = CHANNELS
    notify_values: tuple[int, ...] = ()
    """What a write to `notify` must equal, to be for a channel."""
    notify_bits: tuple[int, ...] = ()
    """Or else the bits that it must have. With neither, any write is for both."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("kick_bits", "kick_values", "notify_values", "notify_bits"):
            values = getattr(self, name)
            if len(values) != len(CHANNELS) and (values or name.startswith("kick")):
                raise ValueError(f"{name}: must have two numbers, one for each channel")
            if name.endswith("bits") and not all(values):
                raise ValueError(f"{name}: each is a mask, so it cannot be 0")
        if self.notify_values and self.notify_bits:
            raise ValueError("notify_bits: cannot stand beside notify_values")
        if self.waiting and not self.receive:
            raise ValueError("waiting: needs receive")
        if self.disable and not self.enable:
            raise ValueError("disable: needs enable")
        role = self.roles.get(self.find(self.notify)[0].name, "receive")
        if role != "receive" and not (self.notify_values or self.notify_bits):
            raise ValueError(f"notify: is also {role}, so it needs notify_values or notify_bits")
        if max(self.kick_bits) >> 8 * self.find(self.status)[0].size_bytes:
            raise ValueError(f"kick_bits: must fit in {self.status}")


class IpcMailbox(RegisterBlock):
    """The host calls `kick`, and listens for `HostNotified`."""

    settings_type = IpcMailboxSettings
    faults = ("spurious_doorbell",)

    def __init__(self, soc: Soc, placement: Placement, settings: IpcMailboxSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings
        self._mask = settings.kick_bits[0] | settings.kick_bits[1]
        self._receive_offset = settings.receive and settings.find(settings.receive)[0].offset
        self._notify_names = frozenset(each.name for each in settings.find(settings.notify))
        self._kicks: tuple[int, ...] = ()
        self._was_kicked = False

    def kick(self, channel: int) -> None:
        """A kick joins one that still waits on its channel."""
        keys, self._was_kicked = self._keys, True
        if keys.receive and channel not in self._kicks:
            self._kicks += (channel,)
        self[keys.status] |= keys.kick_bits[channel]
        self._update()

    def inject(self, fault: str, amount: int) -> None:
        """Not before the host's first kick, which may be how a remote learns that it is ready."""
        for channel in CHANNELS if self._was_kicked else ():
            self.kick(channel)

    def is_steady(self, offset: int) -> bool:
        return offset != self._receive_offset

    def read(self, offset: int) -> int:
        is_receive = offset == self._receive_offset
        return self.read_narrow(offset, 4) if is_receive else super().read(offset)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        keys = self._keys
        if keys.receive and offset == self._receive_offset and self._kicks:
            self[keys.receive], self._kicks = keys.kick_values[self._kicks[0]], self._kicks[1:]
        value = super().read_narrow(offset, size_bytes)
        self._update()  # A read may clear what it shows.
        return value

    def written(self, register: StubRegister, value: int) -> None:
        keys, role = self._keys, self._keys.roles.get(register.name)
        if role == "clear":
            self[keys.status] &= ~value
        elif role == "disable" and keys.enable:
            self[keys.enable] &= ~value
        if role is not None or register.name not in self._notify_names:
            self._update()
        channels = tuple(each for each in CHANNELS if self._is_for(each, value))
        if channels and register.name in self._notify_names:
            self.soc.emit(HostNotified(self.soc.now, self.name, channels))

    def reset(self, kind: ResetKind) -> None:
        super().reset(kind)
        self._kicks, self._was_kicked = (), False
        self._update()

    def _is_for(self, channel: int, value: int) -> bool:
        values, bits = self._keys.notify_values, self._keys.notify_bits
        return value == values[channel] if values else not bits or bool(value & bits[channel])

    def _update(self) -> None:
        keys = self._keys
        if keys.receive:
            shown = reduce(or_, (keys.kick_bits[each] for each in self._kicks), 0)
            self[keys.status] = self[keys.status] & ~self._mask | shown
        if keys.waiting:
            self[keys.waiting] = len(self._kicks)
        enabled = self[keys.enable] if keys.enable else -1
        enabled &= ~self[keys.mask] if keys.mask else -1
        self.set_interrupt(bool(self[keys.status] & self._mask & enabled))
