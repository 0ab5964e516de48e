"""Where the reference firmware's kernels are, which changes whenever one is added."""

from elftools.elf.elffile import ELFFile

from ringcheck_firmware.reference import IMAGE_PATH


def page_address(section):
    with IMAGE_PATH.open("rb") as file:
        return ELFFile(file).get_section_by_name(f".paged.{section}")["sh_addr"]
