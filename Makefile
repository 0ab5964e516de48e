# Every target sets up what it needs, given Python 3.11 to 3.14: LiteRT and cocotb go no further.
PYTHON ?= python3
BIN := .venv/bin
# Many containers set this. Each process that a test starts would then compile Ringcheck afresh.
unexport PYTHONDONTWRITEBYTECODE
# A test worker for each core leaves none for BLAS's threads, which spin while they wait.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

NATIVE_LIBRARIES := emu/ringcheck/cpu/libringcheck_core.so emu/ringcheck/targets/npu/delegate/libringcheck_delegate.so
REFERENCE_IMAGE := firmware/ringcheck_firmware/reference.elf
FIRMWARE_SOURCES := $(shell find firmware/ringcheck_firmware/source)
HANDWRITTEN_C := $(shell find firmware emu benchmarks fixtures examples -name '*.[ch]' ! -name 'ringcheck_*')
BENCHMARKS := against_qemu fuzz_rate inference start_up scaling instruction_rate fuzz_jobs sanitizer_cost

.PHONY: run test campaigns soak planted explained baselines lint format generate bench setup icarus clean

run: setup
	@$(BIN)/ringcheck run

test: setup icarus
	$(PYTEST)

campaigns: setup icarus
	$(PYTEST) -m campaign

soak: setup
	$(BIN)/python benchmarks/soak.py

planted: setup
	$(BIN)/python benchmarks/planted_bugs.py
	$(BIN)/python benchmarks/nvme_bugs.py
	$(BIN)/python benchmarks/rpmsg_bugs.py
	$(BIN)/python benchmarks/blind_bugs.py
	$(BIN)/python benchmarks/driver_bugs.py

explained: setup
	$(BIN)/python benchmarks/explain_bugs.py

baselines: setup
	$(BIN)/python benchmarks/baselines.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(HANDWRITTEN_C)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m ringcheck_protocol.generate --check

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(HANDWRITTEN_C)

generate: .venv/installed
	$(BIN)/python -m ringcheck_protocol.generate

bench: setup
	@$(BIN)/python benchmarks/measuring.py
	@status=0; for name in $(BENCHMARKS); do \
		echo "benchmarks/$$name.py"; $(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

setup: $(NATIVE_LIBRARIES) $(REFERENCE_IMAGE)

icarus: .venv/installed
	@$(BIN)/python tests/support/get_icarus.py

clean:
	rm -rf .venv $(NATIVE_LIBRARIES) $(REFERENCE_IMAGE)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "The make targets need Python 3.11 to 3.14: try make PYTHON=python3.14")'
	@echo "Installing Ringcheck and its extras in .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[build,distributed,models,pictures,registers,rtl,signing,dev]'
	@touch $@

.SECONDEXPANSION:
$(NATIVE_LIBRARIES): $$(wildcard $$(@D)/native/*) emu/ringcheck/cpu/build_native.py | .venv/installed
	@$(BIN)/python emu/ringcheck/cpu/build_native.py $@ >/dev/null

$(REFERENCE_IMAGE): $(FIRMWARE_SOURCES) $(wildcard firmware/ringcheck_firmware/*.py) | .venv/installed
	@$(BIN)/python -m ringcheck_firmware.reference
