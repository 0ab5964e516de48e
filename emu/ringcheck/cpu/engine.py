"""Sets up Unicorn, and connects it to the native hooks."""

import ctypes
from ctypes import c_size_t, c_uint64, c_void_p
from typing import Any

import unicorn
from unicorn import riscv_const
from unicorn.unicorn_py3.unicorn import uclib

from ringcheck.cpu import bindings
from ringcheck.cpu.bindings import TranslatorCalls

# Unicorn's default is 1 GiB, all of which a long run would come to touch.
_TRANSLATION_BUFFER_BYTES = 32 << 20


class UnicornEngine:
    """A Unicorn whose physical memory is the arena: RAM from 0, then the copies of code."""

    joins_translator = True
    """Tests clear it, to run as on a host whose Unicorn has other layouts."""

    def __init__(self, arena_address: int, ram_bytes: int, code_bytes: int) -> None:
        engine = self._unicorn = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        engine.ctl_set_cpu_model(riscv_const.UC_CPU_RISCV32_SIFIVE_E31)
        engine.ctl_set_tcg_buffer_size(_TRANSLATION_BUFFER_BYTES)
        engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        engine.ctl_exits_enabled(True)  # With no exits, no address means "stop here".
        engine.mem_map_ptr(
            0, ram_bytes, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE, arena_address
        )
        engine.mem_map_ptr(
            ram_bytes,
            code_bytes,
            unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC,
            arena_address + ram_bytes,
        )

    def describe(self) -> bindings.Unicorn:
        functions = (
            "emu_start",
            "emu_stop",
            "reg_read",
            "reg_read_batch",
            "reg_write_batch",
            "ctl",
        )
        write_request = unicorn.UC_CTL_IO_WRITE << 30
        return bindings.Unicorn(
            engine=self._unicorn._uch,
            register_x0=riscv_const.UC_RISCV_REG_X0,
            register_pc=riscv_const.UC_RISCV_REG_PC,
            register_privilege=riscv_const.UC_RISCV_REG_PRIV,
            flush_tlb=write_request | unicorn.UC_CTL_TLB_FLUSH,
            flush_translations=write_request | unicorn.UC_CTL_TB_FLUSH,
            access_write=unicorn.UC_MEM_WRITE,
            access_fetch=unicorn.UC_MEM_FETCH,
            error_exception=unicorn.UC_ERR_EXCEPTION,
            **{name: _address_of(getattr(uclib, f"uc_{name}")) for name in functions},
        )

    def attach(self, core: c_void_p) -> bool:
        """Says whether Unicorn will count in line, and run the instructions that it lacks."""
        library = bindings.load_library()
        self._add_hook(unicorn.UC_HOOK_BLOCK, library.core_on_block, core)
        self._add_hook(unicorn.UC_HOOK_TLB_FILL, library.core_on_tlb_fill, core)
        found = [getattr(uclib, f"{each[0]}_riscv32", None) for each in TranslatorCalls._fields_]
        if not (self.joins_translator and all(found)):
            return False
        calls = ctypes.byref(TranslatorCalls(*map(_address_of, found)))
        if not library.core_knows_translator(core, calls):
            return False
        # Its function is never called.
        hook = self._add_hook(unicorn.UC_HOOK_CODE, library.core_on_block, core)
        library.core_join_translator(core, calls, hook)
        return True

    def _add_hook(self, kind: int, function: Any, core: c_void_p) -> c_size_t:
        hook, everywhere = c_size_t(), (c_uint64(1), c_uint64(0))
        status = uclib.uc_hook_add(
            self._unicorn._uch, ctypes.byref(hook), kind, _address_of(function), core, *everywhere
        )
        if status != unicorn.UC_ERR_OK:
            raise unicorn.UcError(status)
        return hook


def _address_of(function: Any) -> c_void_p:
    return ctypes.cast(function, c_void_p)
