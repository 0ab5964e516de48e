"""The Makefile's helper: it finds Ringcheck's C sources, and puts a model in an assembler file."""

import argparse
import hashlib
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path


def link(path):
    if (found := importlib.util.find_spec("ringcheck_firmware")) is None:
        sys.exit(f"error: {sys.executable}: has no Ringcheck")
    package = Path(found.origin).parent.resolve()
    if path.resolve() != package:
        path.parent.mkdir(exist_ok=True)
        for stale in (path, path.with_name("settings")):  # Without that, make rebuilds all.
            stale.unlink(missing_ok=True)
        path.symlink_to(package)


def print_sanitizer_flags():
    from ringcheck_firmware.build import CLANG_SANITIZER_FLAGS

    print(*CLANG_SANITIZER_FLAGS)


def embed(model, folder, input_files, expected_files):
    import numpy as np

    from ringcheck import InputError
    from ringcheck.convert.artifact.container import is_artifact, parse_artifact
    from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
    from ringcheck.convert.network import size_bytes_of
    from ringcheck.convert.reader import MAX_MODEL_BYTES
    from ringcheck.files import read_file
    from ringcheck.targets.npu.runtime.tensor_files import read_tensor

    def tensors(variable, files, specs):
        if len(files) != len(specs):
            raise InputError(
                f"{variable}: names {len(files)} files, and {model} needs {len(specs)}"
            )
        arrays = [read_tensor(file) for file in files]
        for file, array, spec in zip(files, arrays, specs, strict=True):
            if (array.dtype.name, array.shape) != (spec.dtype, spec.shape):
                raise InputError(
                    f"{file}: is {array.dtype.name} {list(array.shape)}, "
                    f"and {model} needs {spec.dtype} {list(spec.shape)}"
                )
        return b"".join(array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays)

    data = read_file(model, MAX_MODEL_BYTES)
    if not is_artifact(data):
        # plain.c has no decoder.
        choice = replace(ProfileChoice.on_platform(None, None), may_compress=False)
        data = Conversion(data, model, choice).artifact()
    artifact = parse_artifact(data, model)
    if count := artifact.describe()["cpu_operators"]:
        raise InputError(
            f"{model}: has operators that are not on the NPU: {count}",
            "hint: `ringcheck convert` on the source model says why",
        )
    network = artifact.network()
    noise = np.random.RandomState(0).bytes(sum(map(size_bytes_of, network.inputs)))
    parts = {
        "model": artifact.upgraded() if artifact.version == 1 else data,
        "inputs": tensors("INPUT", input_files, network.inputs) if input_files else noise,
        "expected": tensors("EXPECTED", expected_files, network.outputs) if expected_files else b"",
    }
    text = '    .section .model, "a"\n'
    for name, content in parts.items():
        (folder / f"{name}.bin").write_bytes(content)
        # The digest is for the compiler's cache, which does not look into an included binary.
        text += f"""
    .globl {name}_start, {name}_end
    .balign 16
{name}_start:
    .incbin "{folder}/{name}.bin"
{name}_end:
    .ident "{hashlib.sha256(content).hexdigest()}"
"""
    if not (source := folder / "model.S").exists() or source.read_text() != text:
        source.write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("link").add_argument("path", type=Path)
    commands.add_parser("sanitizer-flags")
    model = commands.add_parser("model")
    model.add_argument("model")
    model.add_argument("folder", type=Path)
    model.add_argument("--input", nargs="*", default=[])
    model.add_argument("--expected", nargs="*", default=[])
    options = parser.parse_args()
    if options.command == "link":
        link(options.path)
    elif options.command == "sanitizer-flags":
        print_sanitizer_flags()
    else:
        from ringcheck_protocol.errors import InputError

        try:
            embed(options.model, options.folder, options.input, options.expected)
        except InputError as error:
            sys.exit("\n  ".join((f"error: {error.message}", *error.notes)))


if __name__ == "__main__":
    main()
