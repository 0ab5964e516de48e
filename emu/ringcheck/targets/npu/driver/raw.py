"""The raw layer: single steps of the protocol, with no policy and nothing kept from misuse."""

from collections.abc import Callable

from ringcheck.target.transport import Transport
from ringcheck.targets.npu.driver.allocator import Allocator
from ringcheck.targets.npu.driver.notes import Answered, Asked, EpochAdopted
from ringcheck_models.block import Event
from ringcheck_protocol.constants import (
    ABI_MAJOR,
    ABI_MINOR,
    BOOT_CYCLES,
    PAGE_BYTES,
    RESPONSE_CYCLES,
    WATCHDOG_CYCLES,
    Permission,
)
from ringcheck_protocol.control import LOG_BYTES, ControlBlock, FaultRecord, Log, StatusPage
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import read_header
from ringcheck_protocol.mailbox import MailboxReply, MailboxRequest, Request
from ringcheck_protocol.registers import (
    CACHE_BASE,
    INFO_BASE,
    IOMMU_BASE,
    KEYS_BASE,
    MAILBOX_BASE,
    RESET_BASE,
    CacheUnitRegisters,
    ChipInfoRegisters,
    IommuRegisters,
    KeyStoreRegisters,
    MailboxRegisters,
    ResetControllerRegisters,
)

SILENCE_CYCLES = WATCHDOG_CYCLES + BOOT_CYCLES
"""How long a stuck firmware can take to come back by its own watchdog."""

_STATUS = ControlBlock.offset_of("status")
_EPOCH = _STATUS + StatusPage.offset_of("epoch")
_HEARTBEAT = _STATUS + StatusPage.offset_of("heartbeat")
_FAULT = _STATUS + StatusPage.offset_of("fault")
_REQUEST = ControlBlock.offset_of("request")
_REPLY = ControlBlock.offset_of("reply")
_PAYLOAD = MailboxRequest.offset_of("payload")
_RESET_STATUS = RESET_BASE + ResetControllerRegisters.STATUS


def request_cold_reset(transport: Transport) -> None:
    """This needs no image, and leaves the controller held."""
    register = RESET_BASE + ResetControllerRegisters.REQUEST
    transport.write_register(register, ResetControllerRegisters.REQUEST_COLD)


def _ignore(_: Event) -> None:
    pass


class RawDevice:
    """Places the image and the control block in DDR. The controller is left as it is."""

    def __init__(self, transport: Transport, image: bytes, image_name: str) -> None:
        self.transport = transport
        self.note: Callable[[Event], None] = getattr(transport, "emit", _ignore)
        self.header = header = read_header(image, image_name)
        self.image = image[: header.image_bytes]
        if header.abi_major != ABI_MAJOR:
            raise InputError(
                f"{image_name}: is built for ABI {header.abi_major}.{header.abi_minor}, "
                f"and this driver speaks ABI {ABI_MAJOR}.{ABI_MINOR}"
            )
        itcm_bytes = self.chip_info(ChipInfoRegisters.ITCM_BYTES)
        if header.resident_bytes > itcm_bytes:
            raise InputError(
                f"{image_name}: has {header.resident_bytes:,} resident bytes, "
                f"and instruction TCM holds {itcm_bytes:,}",
                'hint: a platform file with extends = "npu" can set memories.itcm.size',
            )
        self.ddr_base = self.chip_info(ChipInfoRegisters.DDR_BASE)
        self.ddr_bytes = self.chip_info(ChipInfoRegisters.DDR_BYTES)
        self._tensor_bytes = self.chip_info(ChipInfoRegisters.TENSOR_BYTES)
        self.memory = Allocator(self.ddr_base, self.ddr_bytes)
        self.control_address = self.memory.allocate(ControlBlock.size_bytes, PAGE_BYTES)
        self.image_address = self.memory.allocate(len(self.image), PAGE_BYTES)
        self.epoch = 0
        """The epoch that the host believes in; zero while it awaits the first or a cold boot."""
        transport.write(self.control_address, bytes(ControlBlock.size_bytes))

    def chip_info(self, register: int) -> int:
        return self.transport.read_register(INFO_BASE + register)

    # Boot and reset

    def start(self, boot_epoch: int) -> None:
        """Load the image and release the controller, which must be held."""
        transport = self.transport
        transport.write(self.image_address, self.image)
        transport.write(0, self.image[: self.header.resident_bytes])
        transport.write(self.control_address + _EPOCH, bytes(2))
        self.epoch = 0
        self._write_mailbox(MailboxRegisters.IMAGE_ADDRESS, self.image_address)
        self._write_mailbox(MailboxRegisters.CONTROL_ADDRESS, self.control_address)
        self._write_mailbox(MailboxRegisters.BOOT_EPOCH, boot_epoch)
        self._request_reset(ResetControllerRegisters.REQUEST_RELEASE)

    def warm_reset(self) -> None:
        self._request_reset(ResetControllerRegisters.REQUEST_WARM)

    def cold_reset(self) -> None:
        request_cold_reset(self.transport)

    def is_held(self) -> bool:
        status = self.transport.read_register(_RESET_STATUS)
        return bool(status & ResetControllerRegisters.STATUS_HELD)

    def has_epoch_ended(self) -> bool:
        return self.announced_epoch() != self.epoch or self.is_held()

    def await_announcement(self) -> bool:
        """Wait for the next epoch and adopt it. False if the controller is held, or it is late."""
        self.wait_until(self.has_epoch_ended, BOOT_CYCLES + RESPONSE_CYCLES)
        epoch = self.announced_epoch()
        if epoch == self.epoch or self.is_held():
            return False
        self.epoch = epoch
        self.note(EpochAdopted(self.transport.now, "host", epoch))
        return True

    # Time

    def wait(self, max_cycles: int) -> bool:
        """Wait for the host interrupt, and lower it before the caller looks for its cause."""
        interrupted = self.transport.wait_for_interrupt(max_cycles)
        if interrupted:
            self._write_mailbox(MailboxRegisters.HOST_INTERRUPT, 0)
        return interrupted

    def wait_until(self, condition: Callable[[], object], max_cycles: int) -> bool:
        """Test the condition now, at each host interrupt, and when the time is up."""
        end = self.transport.now + max_cycles
        while not condition():
            left_cycles = end - self.transport.now
            if left_cycles <= 0:
                return False
            self.wait(left_cycles)
        return True

    # The control block

    def status(self) -> StatusPage:
        return StatusPage.unpack(self._read_control(_STATUS, StatusPage.size_bytes))

    def fault(self) -> FaultRecord:
        return FaultRecord.unpack(self._read_control(_FAULT, FaultRecord.size_bytes))

    def announced_epoch(self) -> int:
        return int.from_bytes(self._read_control(_EPOCH, 2), "little")

    def heartbeat(self) -> int:
        return int.from_bytes(self._read_control(_HEARTBEAT, 4), "little")

    def log(self) -> list[str]:
        """The whole lines that are still in the firmware's log. They may hold any character."""
        log = Log.unpack(self._read_control(ControlBlock.offset_of("log"), Log.size_bytes))
        end = log.written_bytes % LOG_BYTES
        text = log.text[end:] + log.text[:end]
        # What precedes the first break is unwritten space, or the remains of an overwritten line.
        text = text.lstrip(b"\0") if text[0] == 0 else text.partition(b"\n")[2]
        return [line.decode(errors="replace") for line in text.split(b"\n") if line]

    # The mailbox

    def next_sequence(self) -> int:
        return (int.from_bytes(self._read_control(_REPLY, 4), "little") + 1) & 0xFFFF_FFFF

    def message(self, request: Request) -> MailboxRequest:
        """The next message, to send as it is or with changes."""
        return MailboxRequest(
            sequence=self.next_sequence(),
            epoch=self.epoch,
            code=request.code,
            payload=request.pack(),
        )

    def post(self, message: MailboxRequest) -> None:
        # The epoch goes last: a new epoch's firmware may be reading what was sent to the old one.
        data, address = message.pack(), self.control_address + _REQUEST
        self.transport.write(address + _PAYLOAD, data[_PAYLOAD:])
        self.transport.write(address, data[:_PAYLOAD])
        self._write_mailbox(MailboxRegisters.REQUEST, 1)

    def reply(self) -> MailboxReply:
        return MailboxReply.unpack(self._read_control(_REPLY, MailboxReply.size_bytes))

    def request(self, request: Request | MailboxRequest) -> MailboxReply | None:
        """Send it and wait. None if the epoch ends first, or the device stays silent."""
        message = self.message(request) if isinstance(request, Request) else request
        sequence = message.sequence.to_bytes(4, "little")

        def is_answered() -> bool:
            return self._read_control(_REPLY, len(sequence)) == sequence

        self.note(Asked(self.transport.now, "host", message))
        self.post(message)
        # Clearing a share may take a cycle for each byte.
        allowed_cycles = SILENCE_CYCLES + self._tensor_bytes
        self.wait_until(lambda: is_answered() or self.has_epoch_ended(), allowed_cycles)
        reply = self.reply() if is_answered() else None
        self.note(Answered(self.transport.now, "host", message, reply))
        return reply

    # Doorbells, the IOMMU and the key store

    def write_submitted(self, queue_index: int, value: int) -> None:
        self._write_mailbox(MailboxRegisters.SUBMITTED + 4 * queue_index, value)

    def write_consumed(self, queue_index: int, value: int) -> None:
        self._write_mailbox(MailboxRegisters.CONSUMED + 4 * queue_index, value)

    def iommu_map(
        self,
        context_id: int,
        device_address: int,
        physical_address: int,
        length_bytes: int,
        permissions: int,
    ) -> None:
        write = self.transport.write_register
        update = context_id
        update |= IommuRegisters.UPDATE_READ if permissions & Permission.READ else 0
        update |= IommuRegisters.UPDATE_WRITE if permissions & Permission.WRITE else 0
        write(IOMMU_BASE + IommuRegisters.DEVICE_ADDRESS, device_address)
        write(IOMMU_BASE + IommuRegisters.PHYSICAL_ADDRESS, physical_address)
        write(IOMMU_BASE + IommuRegisters.LENGTH_BYTES, length_bytes)
        write(IOMMU_BASE + IommuRegisters.UPDATE, update)

    def iommu_unmap(self, context_id: int, device_address: int) -> None:
        self.iommu_map(context_id, device_address, 0, 0, 0)

    def write_key(self, key: bytes) -> None:
        """For the next LOAD_KEY."""
        for offset in range(0, len(key), 4):
            word = int.from_bytes(key[offset : offset + 4], "little")
            self.transport.write_register(KEYS_BASE + KeyStoreRegisters.KEY + offset, word)

    # The host's cache

    def is_coherent(self) -> bool:
        return bool(self.transport.read_register(CACHE_BASE + CacheUnitRegisters.COHERENT))

    def maintain_cache(self, register: int, address: int, length_bytes: int) -> None:
        """The register names the operation, as HOST_CLEAN_BYTES does."""
        self.transport.write_register(CACHE_BASE + CacheUnitRegisters.HOST_ADDRESS, address)
        self.transport.write_register(CACHE_BASE + register, length_bytes)

    def _read_control(self, offset: int, length_bytes: int) -> bytes:
        return self.transport.read(self.control_address + offset, length_bytes)

    def _write_mailbox(self, register: int, value: int) -> None:
        self.transport.write_register(MAILBOX_BASE + register, value)

    def _request_reset(self, bit: int) -> None:
        self.transport.write_register(RESET_BASE + ResetControllerRegisters.REQUEST, bit)
