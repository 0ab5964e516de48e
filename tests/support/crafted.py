"""Input files of any size and shape, made in the current folder. Each function gives the name."""

import json
import os
import struct
import zipfile
from pathlib import Path

import numpy as np

from ringcheck.convert.artifact import container
from support.bundles import edited_sample
from support.manual import ROOT
from support.tflite_builder import Network, to_tflite

CONVERTED = ROOT / "fixtures" / "converted-v1.tflite"
PLATFORM = 'format = "ringcheck-platform"\nversion = 1\n'
SCENARIO = 'format = "ringcheck-scenario"\nversion = 1\ntarget = "ring"\n'
BARE_CHIP = PLATFORM + "cpu.boot_address = 0\nmemories.ram = { base = 0, size = 4096 }\n"
ELF_DATA_OFFSET = 52
PT_LOAD, PT_DYNAMIC = 1, 2
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB = 1, 2, 3


def written(name, content, size_bytes=None):
    """Padded to the size with a hole, which takes no disk."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    if size_bytes is not None:
        os.truncate(name, size_bytes)
    return name


def numbered(template, count):
    return "".join(template.replace("#", str(number)) for number in range(count))


def chip(text):
    return written("chip.toml", BARE_CHIP + text)


def scenario(steps):
    return written("steps.toml", f"{SCENARIO}steps = [{steps}]")


def systemrdl_chip(text, size_bytes=None):
    written("block.rdl", text, size_bytes)
    return chip('blocks.b = { type = "stub", base = 0x10000, systemrdl = "block.rdl" }')


def verilog_chip(sources='"block.v"', parameters=""):
    keys = f'module = "m", sources = [{sources}], parameters = [{parameters}]'
    return written(
        "chip.toml",
        f'{PLATFORM}extends = "npu"\nblocks.b = {{ type = "verilog", base = 0x50000000, {keys} }}',
    )


def segment(length_bytes=4, address=0, kind=PT_LOAD):
    return struct.pack("<8I", kind, ELF_DATA_OFFSET, address, address, *[length_bytes] * 2, 5, 4)


def section(kind=SHT_PROGBITS, length_bytes=4, link=0, flags=0):
    return struct.pack("<10I", 0, kind, flags, 0, ELF_DATA_OFFSET, length_bytes, link, 0, 4, 16)


def elf(segments, sections=(), data=bytes(4), size_bytes=None):
    """Each segment and section starts at the data. Section 1 is added, and holds their names."""
    sections = [bytes(40), section(SHT_STRTAB, len(data)), *sections]
    segments_at = ELF_DATA_OFFSET + len(data)
    sections_at = segments_at + 32 * len(segments)
    header = struct.pack("<16s2H5I", b"\x7fELF\1\1\1", 2, 243, 1, 0, segments_at, sections_at, 0)
    header += struct.pack("<6H", 52, 32, len(segments), 40, len(sections), 1)
    return written("fw.elf", b"".join((header, data, *segments, *sections)), size_bytes)


def hex_pieces(count):
    """One byte at every other address."""

    def record(kind, offset, data):
        body = struct.pack(">BHB", len(data), offset, kind) + data
        return f":{body.hex()}{-sum(body) & 0xFF:02x}\n"

    lines = (
        (record(4, 0, (at >> 16).to_bytes(2)) if at % 0x1_0000 == 0 else "")
        + record(0, at & 0xFFFF, b"x")
        for at in range(0, 2 * count, 2)
    )
    return written("fw.hex", "".join(lines) + record(1, 0, b""))


def model(add_layers=Network.relu, shape=(4,), edit=None):
    network = Network()
    add_layers(network, network.input(shape))
    return written("model.tflite", to_tflite(network.model(), edit))


class _Shared:
    """A table that is packed once, however many times it is listed."""

    def __init__(self, table):
        self._table, self._offset = table, None

    def Pack(self, builder):
        self._offset = self._offset or self._table.Pack(builder)
        return self._offset


def model_repeating(part, count, add_layers=Network.relu):
    """`part` is "subgraphs", "operators" or "tensors"."""

    def edit(root):
        owner = root if part == "subgraphs" else root.subgraphs[0]
        setattr(owner, part, [_Shared(getattr(owner, part)[0])] * count)

    return model(add_layers, edit=edit)


def converted(edit):
    """The sample, sealed again. `edit` is given its manifest, and returns the new one's text."""
    data = CONVERTED.read_bytes()
    end = len(data) - container.SEAL.size
    start = end - container.SEAL.unpack(data[end:])[0]
    manifest = edit(json.loads(data[start:end])).encode()
    return written("model.tflite", container.sealed(data[:start], manifest, version=1))


def array_header(shape):
    with open("in.npy", "wb") as file:
        header = {"descr": "|i1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return "in.npy"


def bundle_declaring(total_bytes, member="extra", padding_bytes=0):
    """Its index says that it unpacks to this much, or that `bundle.json` does."""
    path = edited_sample({member: None, "padding": bytes(padding_bytes)}, zipfile.ZIP_STORED)
    with zipfile.ZipFile(path, "a") as archive:
        others_bytes = sum(entry.file_size for entry in archive.infolist()) * (member == "extra")
        archive.writestr(member, b"")
        archive.getinfo(member).file_size = total_bytes - others_bytes
    return path.name
