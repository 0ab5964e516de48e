"""The native library's structures and functions. shared.h and sanitizer.h explain each one."""

import ctypes
import functools
import struct
from ctypes import (
    Structure,
    c_bool,
    c_int,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

import numpy as np

from ringcheck.cpu.features import MAX_PMP_ENTRIES, MAX_TRIGGERS, MAX_VENDOR_CSRS
from ringcheck_protocol.errors import RingcheckError

PAGE_BYTES = 4096
EDGE_COUNT = 1 << 16
LOG_CAPACITY = 1024
TRACE_CAPACITY = 8192
ROUTINE_CAPACITY = 256
RECENT_BRANCHES = 32
RECENT_ACCESSES = 16
CSR_NUMBERS = 1 << 12
STANDARD_SLOT, MODELLED_SLOT, FIRST_VENDOR_SLOT = 1, 2, 3
ACCESS_DONE, ACCESS_TO_REGISTER = -1, -2
TAG_SCALE, SANITIZER_PAGES, MARK_CAPACITY = 4, 24, 256
NO_PAGE = 0xFFFF_FFFF
NEVER = (1 << 64) - 1

# Plain integers rather than enums: the run loop compares them at every register access.
MAY_READ, MAY_WRITE, MAY_EXECUTE = 1, 2, 4
REPLY_DONE, REPLY_REFUSED = 1, 2
(
    EXIT_READ,
    EXIT_WRITE,
    EXIT_PAUSED,
    EXIT_IDLE,
    EXIT_TRAP,
    EXIT_STALE_FETCH,
    EXIT_STACK_OVERFLOW,
    EXIT_NARROW_READ,
    EXIT_NARROW_WRITE,
    EXIT_SEMIHOSTING,
    EXIT_BREAKPOINT,
    EXIT_CUSTOM,
    EXIT_CLAIM,
    EXIT_SANITIZER,
    EXIT_ROUTINE_CALL,
) = range(1, 16)

WATCH = struct.Struct("=II??2x")
"""First and last address, reads, at_once."""

LOGGED_ACCESS = struct.Struct("=III?3xQI4x")
"""Address, size, value, is_write, fence count, pc."""

ROUTINE_CALL = struct.Struct("=QIIII")
"""Cycle, cause, pc, value, handler."""

TRACE_ENTRY = np.dtype(
    [("cycle", np.uint64)]
    + [
        (name, np.uint32)
        for name in ("pc", "next_pc", "bits", "encoding", "length", "result", "sp", "left", "right")
    ]
    + [("result_high", np.uint32), ("destination", np.uint8)]
    + [("is_custom", np.bool_), ("is_multiple", np.bool_)],
    align=True,
)

KNOWN_FUNCTION = np.dtype(
    [(name, np.uint32) for name in ("address", "role", "size", "size_argument", "count_argument")]
    + [(name, np.uint32) for name in ("pointer_argument", "frees", "zeroes")]
)

_LIBRARY_PATH = Path(__file__).with_name("libringcheck_core.so")


def fields(kind: Any, names: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, kind) for name in names.split())


class NativeBranch(Structure):
    _fields_ = fields(c_uint32, "source target")


class NativeAccess(Structure):
    _fields_ = (
        ("cycle", c_uint64),
        *fields(c_uint32, "pc address value"),
        ("size", c_uint8),
        *fields(c_bool, "is_write was_refused"),
    )


class NativeClic(Structure):
    _fields_ = (
        ("mtvt", c_uint32),
        *fields(c_uint16, "line claimed"),
        *fields(c_uint8, "requested_level level previous_level threshold"),
        *fields(c_bool, "is_vectored is_fetching_vector"),
    )


class Hart(Structure):
    _fields_ = (
        *fields(c_uint64, "cycle retired retired_at_reset fence_count"),
        *fields(c_uint64, "mcycle_offset minstret_offset shadowed_regions"),
        *fields(c_uint64, "time_offset cycles_per_tick busy_until_cycle waits_until_cycle"),
        ("f", c_uint64 * 32),
        ("x", c_uint32 * 32),
        *fields(c_uint32, "pc mstatus mie mip mtvec mscratch mepc mcause mtval privilege"),
        *fields(c_uint32, "mcounteren mcountinhibit fflags frm menvcfg mseccfg tselect"),
        *fields(c_uint32 * MAX_TRIGGERS, "trigger_controls trigger_addresses"),
        ("before_nmi", c_uint32 * 3),
        ("clic", NativeClic),
        ("reserved_word", c_uint32),
        ("pmp_addresses", c_uint32 * MAX_PMP_ENTRIES),
        ("vendor_csrs", c_uint32 * MAX_VENDOR_CSRS),
        ("pmp_configs", c_uint8 * MAX_PMP_ENTRIES),
        *fields(c_uint32, "fault_digest repeated_faults"),
        *fields(c_uint32, "trap_depth trap_origin fetch_epoch stack_low stack_high"),
        *fields(c_bool, "stack_limited stack_entered"),
        *fields(c_bool, "held asleep stalled trap_loop livelock_armed livelocked"),
        *fields(c_bool, "nmi_is_high nmi_has_risen is_in_nmi expects_calls"),
        *fields(c_uint64, "branch_count access_count"),
        ("branches", NativeBranch * RECENT_BRANCHES),
        ("accesses", NativeAccess * RECENT_ACCESSES),
    )


class Port(Structure):
    _fields_ = (
        *fields(c_uint64, "deadline_cycle retired_limit passed_retired"),
        *fields(c_uint32, "passed_pc address size value reply"),
        *fields(c_uint32, "log_count joined_count dirty_count trace_count call_count"),
        *fields(c_bool, "is_tracing serves_semihosting stops_at_ebreak reports_calls"),
    )


class NativeRegion(Structure):
    _fields_ = (
        *fields(c_uint32, "base size_bytes permissions first_page shadow_page"),
        *fields(c_void_p, "window_targets executed"),
    )


class NativePlainRegister(Structure):
    _fields_ = (
        ("cell", c_void_p),
        ("cycles_per_tick", c_uint64),
        *fields(c_uint32, "address shift writes_seen stored_bits cleared_bits"),
    )


class Unicorn(Structure):
    _fields_ = (
        *fields(c_void_p, "engine emu_start emu_stop reg_read reg_read_batch reg_write_batch ctl"),
        *fields(c_int, "register_x0 register_pc register_privilege flush_tlb flush_translations"),
        *fields(c_int, "access_write access_fetch error_exception"),
    )


class TranslatorCalls(Structure):
    _fields_ = fields(
        c_void_p,
        "uc_add_inline_hook helper_check_exit_request tcg_emit_op tcg_op_remove"
        " tcg_temp_new_internal tcg_temp_free_internal tcg_gen_qemu_ld_i32 tcg_gen_qemu_st_i32"
        " tcg_gen_qemu_ld_i64 tcg_gen_qemu_st_i64 tcg_gen_ori_i64 tcg_gen_clzi_i32"
        " tcg_gen_ctzi_i32 tcg_gen_ctpop_i32 gen_new_label tcg_gen_brcondi_i64"
        " tcg_gen_lookup_and_goto_ptr",
    )


class NativeNmi(Structure):
    _fields_ = (
        *fields(c_uint32, "address cause"),
        *fields(c_bool, "is_relative is_level is_recoverable"),
    )


class Features(Structure):
    _fields_ = (
        *fields(c_uint32, "misa extensions pmp_entries trigger_count cache_block_bytes"),
        ("interrupt_lines", c_uint32),
        *fields(c_uint32 * MAX_VENDOR_CSRS, "vendor_resets vendor_masks constrained_csrs"),
        ("nmi", NativeNmi),
        ("csr_slots", c_uint8 * CSR_NUMBERS),
        ("interrupt_order", c_uint8 * 32),
        *fields(c_bool, "has_user_mode traps_misaligned has_clic has_custom_instructions"),
    )


class Layout(Structure):
    _fields_ = (
        ("unicorn", Unicorn),
        ("arena", c_void_p),
        *fields(c_uint32, "ram_pages code_pages region_count boot_address"),
        *fields(c_void_p, "regions dirty_pages write_epochs edges log joined_log trace calls"),
        ("features", Features),
    )


class Knowledge(Structure):
    _fields_ = (
        *fields(c_void_p, "globals guards merged functions marks"),
        *fields(c_uint32, "global_count guard_count merged_count function_count mark_count"),
        ("is_instrumented", c_bool),
    )


class NativeFinding(Structure):
    _fields_ = fields(
        c_uint32, "flaw pc address size is_write start end made_pc freed_pc may_be_folded"
    )


@functools.cache
def load_library() -> ctypes.CDLL:
    """The library. Its functions take the core as a `c_void_p`, and 32-bit integers.

    They declare no argument types, because checking those would double the cost of a call.
    """
    advice = "reinstall Ringcheck, or run: python -m ringcheck.cpu.build_native"
    try:
        library = ctypes.CDLL(str(_LIBRARY_PATH))
    except OSError as error:
        raise RingcheckError(f"cannot load the native library ({error}); {advice}") from None
    library.core_create.restype = library.core_sanitize.restype = c_void_p
    library.core_read_csr.restype = library.core_find_instruction.restype = c_int64
    library.core_knows_translator.restype = library.core_is_woken.restype = c_bool
    library.core_page_behind.restype = c_uint32
    library.core_spins_in_place.restype = library.core_reads_undefined.restype = c_bool
    library.core_shared_bytes.restype = c_size_t
    structures = (Hart, Port, Layout, NativeRegion, TranslatorCalls, Knowledge, NativeFinding)
    mirrored_bytes = sum(map(ctypes.sizeof, structures)) + WATCH.size + LOGGED_ACCESS.size
    mirrored_bytes += TRACE_ENTRY.itemsize + KNOWN_FUNCTION.itemsize + ROUTINE_CALL.size
    mirrored_bytes += ctypes.sizeof(NativePlainRegister)
    mirrored_bytes += (SANITIZER_PAGES + TAG_SCALE) * PAGE_BYTES + 4 * MARK_CAPACITY
    if library.core_shared_bytes() != mirrored_bytes:
        raise RingcheckError(f"{_LIBRARY_PATH} is from another version; {advice}")
    return library
