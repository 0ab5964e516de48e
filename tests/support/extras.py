"""A command for each way of needing an extra, and the files that they read."""

from dataclasses import dataclass

import numpy as np

from support.command_line import ringcheck
from support.tflite_builder import Network, to_tflite

CHIP = """
format = "ringcheck-platform"
version = 1
extends = "npu"
blocks.gpio = { type = "stub", base = 0x2000_0000, systemrdl = "gpio.rdl" }
"""
REGISTERS = "addrmap gpio { reg { field { sw = rw; hw = r; } bits[8] = 0; } OUT @ 0x0; };"


@dataclass(frozen=True)
class Need:
    extra: str
    module: str
    command: str
    refusal: str = ""
    """What it says once it has the extra, if it cannot pass."""


NEEDS = (
    Need("build", "ziglang", "build -o fw.elf"),
    Need("models", "ai_edge_litert", "convert source.tflite"),
    Need("models", "ai_edge_litert", "infer converted.tflite --input input.npy"),
    Need("signing", "cryptography", "infer source.tflite --trust chip.toml", "Ed25519"),
    Need("registers", "systemrdl", "run --platform chip.toml"),
    Need("distributed", "distributed", "fuzz --scheduler none", "is not an address"),
)


def lay_out_needs(folder):
    network = Network()
    output = network.activation((1, 4), 1 / 256, -128)
    network.operator("ELU", (network.input((1, 4)),), output)  # It runs on the CPU.
    (folder / "source.tflite").write_bytes(to_tflite(network.model()))
    np.save(folder / "input.npy", *network.random_inputs())
    made = ringcheck("convert", folder / "source.tflite", "-o", folder / "converted.tflite")
    assert made.status == 0, made
    (folder / "chip.toml").write_text(CHIP)
    (folder / "gpio.rdl").write_text(REGISTERS)
