"""Each limit in the manual's table is passed, by one where that can be, under caps."""

import json
import os
import re
import socket
import struct

import numpy as np
import pytest

from ringcheck.convert.model import Options
from ringcheck.tomlfile import format_size
from support import crafted
from support.bundles import SAMPLE, edited_sample
from support.command_line import assert_refused
from support.crafted import PLATFORM, chip, elf, model, numbered, scenario, segment, written
from support.manual import ROOT, table_rows
from support.tflite_builder import Network

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
JOBBOX = ROOT / "examples" / "jobbox"
STATED = dict(table_rows("formats.md", "Input", "Limit"))


def figure(row):
    number, unit = re.match(r"([\d,]+) ?(\w*)", STATED[row]).groups()
    return int(number.replace(",", "")) * UNITS.get(unit, 1)


def with_linker_script(size_bytes):
    os.makedirs("firmware/resident")
    written("firmware/link.ld", "", size_bytes)
    return "firmware"


def with_resources(count):
    written("chip.toml", f'{PLATFORM}extends = "rpmsg"\nhost.resource_table = 0x6000_0000')
    return written("fw.bin", struct.pack("<4I", 1, count, 0, 0))


def extending(count):
    for number in range(count):
        written(f"chip{number}.toml", f'{PLATFORM}extends = "chip{number + 1}.toml"')
    written(f"chip{count}.toml", crafted.BARE_CHIP)
    return "chip0.toml"


def including(count, size_bytes=0):
    written("part.rdl", " " * size_bytes)
    return crafted.systemrdl_chip('`include "part.rdl"\n' * count)


def rdl_registers(count, width_bits=32):
    body = f"regwidth = {width_bits}; field {{}} f;"
    return crafted.systemrdl_chip(f"addrmap m {{ reg {{ {body} }} each[{count}]; }};")


def rdl_doubling():
    levels = (f"regfile t{n + 1} {{ t{n} a; t{n} b; }};" for n in range(24))
    first = "regfile t0 { reg { field {} f; } one; };"
    return crafted.systemrdl_chip(f"{first}{''.join(levels)}addrmap m {{ t24 top; }};")


def verilog_source(size_bytes):
    written("block.v", "", size_bytes)
    return crafted.verilog_chip()


def data_file(size_bytes):
    data = f'{{ file = "{written("data.bin", "", size_bytes)}", sha256 = "" }}'
    return scenario(f'{{ action = "write", buffer = "b", data = {data} }}')


def own_message(size_bytes):
    text = crafted.SCENARIO.replace('"ring"', '"jobbox"')
    return written(
        "steps.toml", f'{text}steps = [{{ action = "send", data = "{"00" * size_bytes}" }}]'
    )


def busy_scenario():
    loop = '{ opcode = "LOOP", fields = { iterations = 30000 }, body_records = 1 }'
    records = f'[{loop}, {{ opcode = "BARRIER" }}]'
    call = 'queue = "q", opcode = "CALL", fields = { buffer = "b" }, timeout_cycles = 100_000_000'
    return scenario(
        """{ action = "context", name = "c" }, { action = "queue", name = "q", context = "c" },
        { action = "buffer", name = "b", context = "c", size_bytes = 256,"""
        + 'permissions = ["EXECUTE"] },'
        + f'{{ action = "commands", buffer = "b", records = {records} }},'
        + f'{{ action = "submit", {call}, expect = "OK" }},' * 20
    )


def with_graph_outputs(count):
    return model(edit=lambda root: setattr(root.subgraphs[0], "outputs", np.ones(count, np.int32)))


def with_scales(count):
    def edit(root):
        quantization = root.subgraphs[0].tensors[0].quantization
        quantization.scale = np.ones(count - len(quantization.zeroPoint), np.float32)

    return model(edit=edit)


def on_cpu(network, source):
    network.relu(source, "LOGISTIC")


def with_constants(size_bytes):
    def layers(network, source):
        weights = network.constant(np.ones((size_bytes // 4096 + 1, 4096), np.int8), [0.001])
        output = network.activation((1, size_bytes // 4096 + 1))
        network.operator("FULLY_CONNECTED", (source, weights), output, Options())

    return model(layers, (1, 4096))


def with_input_shape(shape):
    def edit(manifest):
        manifest["inputs"][0]["shape"] = shape
        return json.dumps(manifest)

    return crafted.converted(edit)


def bundle_index(size_bytes):
    return written("edited.zip", SAMPLE.read_bytes()[:-10] + struct.pack("<I6x", size_bytes))


def case(row, command, make, cause, *, blamed=None, slow=False, **caps):
    """`make` is given one more than the limit, and names the file that ends the command."""
    marks = [pytest.mark.campaign] * slow
    return pytest.param(row, command, make, cause, blamed, caps, id=row, marks=marks)


def too_large(row, command, name, start=b"", **caps):
    return case(row, command, lambda n: written(name, start, n), "bytes; the limit", **caps)


RUN, ON_CHIP, PLAY = "run --platform virt", "run --platform", "run --scenario"
STUB = 'blocks.b = { type = "stub", base = 0x4000, size = 4 }'
CASES = [
    too_large("Image file", RUN, "fw.elf"),
    case("Images given with `--load`", "run", lambda n: "--load=a " * n, "times", blamed="--load"),
    too_large("Console input", "run --console-input", "input.txt"),
    case("ELF: segments", RUN, lambda n: elf([segment()] * n), "segments"),
    case(
        "ELF: headers and section names, counted each time that one is read",
        RUN,
        lambda n: elf([segment()], data=b"x" * n + b"\0"),
        "unfold",
    ),
    case(
        "ELF: bytes loaded",
        RUN,
        lambda n: elf([segment(1 << 20)] * (n >> 20) + [segment(1)], size_bytes=2 << 20),
        "loads more",
    ),
    too_large("HEX or S-record file", RUN, "fw.hex", ":00000001FF\n", room_mib=56),
    case("HEX or S-record: separate pieces", RUN, crafted.hex_pieces, "pieces", room_mib=48),
    case(
        "Packed image: bytes loaded",
        "pack",
        lambda n: elf([segment(n)], [crafted.section(length_bytes=n, flags=2)], size_bytes=2 * n),
        "an image ends at",
    ),
    case(
        "Linker script, for `build`",
        "build -o fw.elf",
        with_linker_script,
        "the limit",
        blamed="firmware/link.ld",
    ),
    case(
        "Resource table: entries",
        "run --platform chip.toml",
        with_resources,
        "the limit",
        room_mib=3072,
    ),
    too_large("TOML file", ON_CHIP, "chip.toml"),
    too_large("TOML file", PLAY, "steps.toml"),
    too_large("TOML file", f"convert {crafted.CONVERTED} --profile", "profile.toml"),
    case("TOML: nesting", ON_CHIP, lambda n: chip(f"a = {'[' * n}{']' * n}"), "nested too"),
    case("Platform: chain of `extends`", ON_CHIP, extending, "a chain", blamed="chip8.toml"),
    case(
        "Platform: memories and aliases",
        ON_CHIP,
        lambda n: chip(numbered("memories.m# = { base = 0x1#000, size = 4 }\n", n - 1)),
        "memories: has too many",
    ),
    case(
        "Platform: memories and aliases",
        ON_CHIP,
        lambda n: chip(numbered('aliases.a# = { of = "ram", base = 0x1#000 }\n', n - 1)),
        "aliases: ",
    ),
    case(
        "Platform: one memory",
        ON_CHIP,
        lambda n: chip(f"memories.m = {{ base = 4096, size = {n} }}"),
        "memories.m.size",
    ),
    case(
        "Platform: all memories",
        ON_CHIP,
        lambda n: chip(
            'memories.a = { base = 0x8000_0000, size = "2G" }\n'
            f"memories.b = {{ base = 4096, size = {n - (2 << 30) - 4096} }}"
        ),
        "add up to",
    ),
    case(
        "Platform: windows",
        ON_CHIP,
        lambda n: chip(numbered("windows.w# = { base = 0x1#000, size = 4096 }\n", n)),
        "windows: has too many",
    ),
    case(
        "Platform: one window",
        ON_CHIP,
        lambda n: chip(f"windows.w = {{ base = 4096, size = {n} }}"),
        "windows.w.size",
    ),
    case(
        "Platform: blocks",
        ON_CHIP,
        lambda n: chip(numbered('blocks.b# = { type = "stub", base = 0x1#000, size = 4 }\n', n)),
        "blocks: ",
    ),
    case(
        "Platform: blocks",
        ON_CHIP,
        lambda n: chip(
            numbered(
                'blocks.b#_ = { type = "stub", base = 0x1#000, size = 4, count = 2 }\n', n // 2
            )
            + STUB
        ),
        "blocks: makes",
    ),
    case(
        "Platform: vendor CSRs",
        ON_CHIP,
        lambda n: chip("".join(f"cpu.csrs.c{k}.number = {0x800 + k}\n" for k in range(n))),
        "csrs: has too many",
    ),
    case(
        "Platform: registers of a stub",
        ON_CHIP,
        lambda n: chip(
            '[blocks.b]\ntype = "stub"\nbase = 0x10000\n[blocks.b.registers]\n'
            + numbered("r#.offset = 0x#0\n", n)
        ),
        "registers: has too many",
        room_mib=48,
    ),
    case(
        "Platform: registers of a stub",
        ON_CHIP,
        lambda _: rdl_registers(1 << 28),
        "registers",
        blamed="block.rdl",
    ),
    case(
        "SystemRDL: files, with includes",
        ON_CHIP,
        lambda n: including(n - 1),
        "includes",
        blamed="part.rdl",
    ),
    case(
        "SystemRDL: text, with includes",
        ON_CHIP,
        lambda n: including(1, n - len('`include "part.rdl"\n')),
        "includes",
        blamed="part.rdl",
    ),
    case(
        "SystemRDL: one register",
        ON_CHIP,
        lambda n: rdl_registers(1, 1 << n.bit_length()),  # A width is a power of two.
        "wider",
        blamed="block.rdl",
    ),
    case(
        "SystemRDL: compiling",
        ON_CHIP,
        lambda _: rdl_doubling(),
        "CPU seconds",
        blamed="block.rdl",
        slow=True,
        room_mib=1024,
        cpu_seconds=10,
    ),
    case("Verilog block: sources", ON_CHIP, lambda n: crafted.verilog_chip('"a.v",' * n), "files"),
    case(
        "Verilog block: one source",
        "run --rtl b --platform",
        verilog_source,
        "bytes; the limit",
        blamed="block.v",
    ),
    case(
        "Verilog block: parameters",
        ON_CHIP,
        lambda n: crafted.verilog_chip(parameters=numbered('{ name = "p#", value = 1 },', n)),
        "parameters: has too many",
    ),
    case(
        "Verilog block: one string parameter",
        ON_CHIP,
        lambda n: crafted.verilog_chip(parameters=f'{{ name = "p", value = "{"x" * n}" }}'),
        "is longer",
    ),
    case("Scenario: steps", PLAY, lambda n: scenario("{}," * n), "steps: "),
    case("Scenario: all data files", PLAY, data_file, "data.bin"),
    case(
        "Scenario: one message of your own protocol",
        f"inspect --target {JOBBOX}/jobbox.py:Jobbox",
        own_message,
        "data: is over",
    ),
    case(
        "Scenario: instructions, for `sweep`",
        "sweep",
        lambda _: busy_scenario(),
        "runs past",
        slow=True,
        room_mib=3072,  # Most of it is the emulator's, reserved and never touched.
        cpu_seconds=60,
    ),
    too_large("Model file, source or converted", "convert", "model.tflite"),
    too_large("Model file, source or converted", "infer --input in.npy", "model.tflite"),
    case(
        "Model: operators",
        "convert",
        lambda n: crafted.model_repeating("operators", n),
        "operators",
    ),
    case("Model: tensors", "convert", lambda n: crafted.model_repeating("tensors", n), "tensors"),
    case("Model: dimensions of a tensor", "convert", lambda n: model(shape=(1,) * n), "dimensions"),
    case(
        "Model: all inputs and outputs, of operators too",
        "convert",
        lambda n: with_graph_outputs(n - 3),
        "inputs and outputs",
    ),
    case("Model: all scales and zero points", "convert", with_scales, "scales", room_mib=40),
    case(
        "Model: subgraphs, if an operator runs on the CPU",
        "convert -o out.tflite",
        lambda n: crafted.model_repeating("subgraphs", n, on_cpu),
        "subgraphs",
    ),
    # The planner chooses the tiles and the layout, so these three pass their limits by more.
    case(
        "NPU partition: records",
        "convert",
        lambda _: model(Network.average_pool, (60 << 20, 1, 1, 1)),
        "records",
    ),
    case(
        "NPU partition: constants",
        "convert",
        with_constants,
        "of constants",
        slow=True,
        room_mib=400,
    ),
    case("NPU partition: tensors in DDR", "convert", lambda n: model(shape=(n // 2 + 1,)), "DDR"),
    case(
        "Converted model: one JSON part",
        "inspect",
        lambda n: crafted.converted(lambda manifest: json.dumps(manifest).ljust(n)),
        "manifest is",
        room_mib=88,
    ),
    case(
        "Converted model: a tensor that the host passes",
        "inspect",
        lambda n: with_input_shape([n]),
        "tensor",
    ),
    too_large("`.npy` file", f"infer {crafted.CONVERTED} --input", "in.npy"),
    too_large("Picture or sound file", f"infer {crafted.CONVERTED} --input", "in.wav", b"RIFF"),
    too_large("Bundle file", "replay", "edited.zip"),
    case("Bundle: zip index", "replay", bundle_index, "index"),
    case(
        "Bundle: `bundle.json`",
        "replay",
        lambda n: crafted.bundle_declaring(n, "bundle.json"),
        "bundle.json is",
    ),
    case(
        "Bundle: unpacked",
        "replay",
        lambda n: crafted.bundle_declaring(n, padding_bytes=6 << 20),
        "unpacks to",
    ),
    case(
        "Bundle: parts of a member's path",
        "replay",
        lambda n: edited_sample({"/".join("a" * n): ""}).name,
        "path",
    ),
]
EXPANSION, SENT_PYTHON = "Bundle: unpacked, for its size", "Python file that is sent to a cluster"


def assert_names_limit(ran, limit):
    spellings = "|".join((f"{limit:,}", format_size(limit), f"{limit:#010x}"))
    assert re.search(rf"(?<![\w,.])({spellings})(?!\w|,\d)", ran.err), ran.err


def test_every_stated_limit_has_a_test():
    assert set(STATED) == {each.values[0] for each in CASES} | {EXPANSION, SENT_PYTHON}


@pytest.mark.parametrize(("row", "command", "make", "cause", "blamed", "caps"), CASES)
def test_an_input_past_a_limit_is_refused(capped, row, command, make, cause, blamed, caps):
    name = make(figure(row) + 1)
    ran = capped(*command.split(), *name.split(), **caps)
    assert_refused(ran, f"{blamed or name}: ", cause)
    assert_names_limit(ran, figure(row))


def test_a_bundle_that_unpacks_to_too_much_for_its_size_is_refused(capped):
    times = int(re.search(r"(\d+) times", STATED[EXPANSION])[1])
    limit = figure(EXPANSION) + times * os.path.getsize(crafted.bundle_declaring(1 << 20))
    ran = capped("inspect", crafted.bundle_declaring(limit + 1))
    assert_refused(ran, "edited.zip: unpacks to")
    assert_names_limit(ran, limit)


@pytest.mark.campaign
def test_python_too_large_for_a_cluster_is_refused_before_connecting(capped):
    pytest.importorskip("distributed")
    source = (JOBBOX / "devices.py").read_bytes()
    written("devices.py", source.ljust(figure(SENT_PYTHON) + 1, b"#"))
    with socket.create_server(("127.0.0.1", 0)) as scheduler:
        address = "tcp://{}:{}".format(*scheduler.getsockname())
        options = ("--device-module", "devices.py", "--scheduler", address)
        ran = capped("fuzz", *options, room_mib=256, cpu_seconds=6)
        scheduler.setblocking(False)
        with pytest.raises(BlockingIOError):
            scheduler.accept()
    assert_refused(ran, "devices.py: is")
    assert_names_limit(ran, figure(SENT_PYTHON))
