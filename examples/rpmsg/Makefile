PYTHON ?= python
FLAGS := -target riscv32-freestanding-none -mcpu=generic_rv32+m+c+zicsr+zifencei -Os -g \
	-Wall -Wextra -Werror -ffreestanding -nostdlib -fno-sanitize=undefined -fno-stack-protector \
	-fno-unwind-tables -fno-asynchronous-unwind-tables

rpmsg.elf: firmware.c rpmsg.h link.ld
	$(PYTHON) -m ziglang cc $(FLAGS) -Wl,-T,link.ld firmware.c -o $@
