# MODEL is any model that is wholly on the NPU. INPUT and EXPECTED have a .npy file for each of its
# inputs and outputs. FIRMWARE is a folder that `ringcheck init` made, if not the reference's own.
MODEL ?= stripes.tflite
INPUT ?=
EXPECTED ?=
FIRMWARE ?= $(PACKAGE)/source
DRIVER ?= $(PACKAGE)/driver
PYTHON ?= python
COMPILER ?= $(PYTHON) -m ziglang cc -target riscv32-freestanding-none \
	-mcpu=generic_rv32+m+c+zicsr+zifencei

# A link to the installed package, since make cannot take a path with a space in it.
PACKAGE := build/package
ifneq ($(shell $(PYTHON) prepare.py link $(PACKAGE) && echo linked),linked)
$(error Ringcheck's environment must be active, or PYTHON must name its Python)
endif

FLAGS := -std=gnu11 -g -Wall -Wextra -Werror -ffreestanding -fno-common -fno-pic \
	-fno-stack-protector -fno-unwind-tables -fno-asynchronous-unwind-tables \
	-fno-sanitize=undefined -I$(FIRMWARE)/include -I$(DRIVER) -I$(PACKAGE)/library
LINK = $(COMPILER) -g -nostdlib -Wl,-T,link.ld $(filter %.o,$^) $(LIBRARIES) -o $@
HEADERS := $(wildcard *.h $(FIRMWARE)/include/*.h $(DRIVER)/*.h $(PACKAGE)/library/*.h)

# The library has its own entry and traps, and needs no pager.
REPLACED := $(addprefix $(FIRMWARE)/resident/,trap.c pager.c crc.c)
FIRMWARE_SOURCES := $(filter-out $(REPLACED),$(sort $(wildcard \
	$(FIRMWARE)/resident/*.c $(FIRMWARE)/paged/*.c $(FIRMWARE)/paged/*/*.c)))
DRIVER_OBJECTS := npu_device.o npu_files.o npu_model.o
COMMON_OBJECTS := $(addprefix build/,start.o firmware.o npu_library.o npu_switch.o)

VPATH := $(DRIVER) $(PACKAGE)/library

same-core.elf: $(COMMON_OBJECTS) link.ld \
		$(addprefix build/,$(DRIVER_OBJECTS) main.o plain.o plain_layers.o model.o)
	$(LINK)

fuzz.elf: $(COMMON_OBJECTS) link.ld build/sanitizer_runtime.o \
		$(addprefix build/checked-,$(DRIVER_OBJECTS)) build/fuzz.o
	$(LINK)

# One object, so that link.ld can tell its data from the application's.
build/firmware.o: $(FIRMWARE_SOURCES) $(HEADERS) build/settings
	@echo "Compiling the firmware in $(FIRMWARE)"
	@$(COMPILER) $(FLAGS) -O2 -nostdlib -r $(FIRMWARE_SOURCES) -o $@

build/%.o: %.c $(HEADERS) build/settings
	$(COMPILER) $(FLAGS) -O2 -c $< -o $@

build/%.o: %.S build/settings
	$(COMPILER) $(FLAGS) -c $< -o $@

build/checked-%.o: %.c $(HEADERS) build/settings
	$(COMPILER) $(FLAGS) -O1 $$($(PYTHON) prepare.py sanitizer-flags) -c $< -o $@

build/sanitizer_runtime.o: $(PACKAGE)/sanitizer_runtime.S build/settings
	$(COMPILER) $(FLAGS) -c $< -o $@

build/model.o: build/model.S build/settings
	$(COMPILER) $(FLAGS) -c $< -o $@

# These two are written only if they change, and so make notices a new value of a variable.
build/model.S: always
	$(PYTHON) prepare.py model "$(MODEL)" build --input $(INPUT) --expected $(EXPECTED)

build/settings: always
	@echo '$(COMPILER) $(FLAGS)' | cmp -s - $@ || echo '$(COMPILER) $(FLAGS)' > $@

.PHONY: always
.DELETE_ON_ERROR:
