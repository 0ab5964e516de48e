"""One register, through which firmware ends the run or resets the chip."""

from types import MappingProxyType

from ringcheck_models.block import Block, BusError

FAIL, PASS, RESET = 0x3333, 0x5555, 0x7777


class Finisher(Block):
    size_bytes = 0x1000
    register_names = MappingProxyType({0: "FINISH"})

    def read(self, offset: int) -> int:
        return 0

    def write(self, offset: int, value: int) -> None:
        request = value & 0xFFFF if offset == 0 else None
        if request == PASS:
            self.finish(True)
        elif request == FAIL:
            self.finish(False, value >> 16)
        elif request == RESET:
            self.soc.reboot()

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        if size_bytes == 1:
            raise BusError
        return 0

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        if size_bytes == 1:
            raise BusError
        self.write(offset, value)
