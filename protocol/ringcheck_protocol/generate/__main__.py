"""Rewrite the generated files of a checkout, or with --check, fail if any is out of date."""

import argparse
import sys
from pathlib import Path

from ringcheck_protocol.generate.api_reference import reference_page
from ringcheck_protocol.generate.c_headers import (
    model_file_header,
    protocol_header,
    registers_header,
)
from ringcheck_protocol.generate.python_registers import registers_module
from ringcheck_protocol.generate.specification import requirements_json, with_fresh_tables
from ringcheck_protocol.generate.verilog_constants import constants_header


def generated_files(root: Path) -> dict[Path, str]:
    headers = root / "firmware/ringcheck_firmware/source/include"
    specification = root / "docs/protocol.md"
    document = specification.read_text(encoding="utf-8")
    rpmsg = (root / "docs/rpmsg-requirements.md").read_text(encoding="utf-8")
    return {
        headers / "ringcheck_protocol.h": protocol_header(),
        headers / "ringcheck_registers.h": registers_header(),
        root / "firmware/ringcheck_firmware/driver/ringcheck_model_file.h": model_file_header(),
        root / "protocol/ringcheck_protocol/registers.py": registers_module(),
        root / "protocol/ringcheck_protocol/requirements.json": requirements_json(document),
        root / "emu/ringcheck/targets/rpmsg/requirements.json": requirements_json(rpmsg),
        root / "rtl_models/ringcheck_models/verilog/ringcheck_constants.vh": constants_header(),
        root / "docs/reference.md": reference_page(root),
        specification: with_fresh_tables(document),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("root", nargs="?", type=Path, default=Path())
    options = parser.parse_args()
    stale = {
        path: text
        for path, text in generated_files(options.root).items()
        if not path.exists() or path.read_text(encoding="utf-8") != text
    }
    for path, text in stale.items():
        if options.check:
            print(f"{path} is out of date: run `make generate`", file=sys.stderr)
        else:
            path.write_text(text, encoding="utf-8")
    return int(options.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
