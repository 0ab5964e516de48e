/* Loads, stores and atomics, one at a time, on RAM and on registers. */
#include <string.h>

#include "core.h"
#include "encoding.h"

/* The top five bits of the instruction. */
typedef enum {
    AMO_ADD = 0x00,
    AMO_SWAP = 0x01,
    LOAD_RESERVED = 0x02,
    STORE_CONDITIONAL = 0x03,
    AMO_XOR = 0x04,
    AMO_OR = 0x08,
    AMO_AND = 0x0c,
    AMO_MIN = 0x10,
    AMO_MAX = 0x14,
    AMO_MINU = 0x18,
    AMO_MAXU = 0x1c,
} Atomic;

static Exit refuse_access(Core *core, bool is_write, uint32_t address) {
    return take_exception(core, is_write ? CAUSE_STORE_FAULT : CAUSE_LOAD_FAULT, address);
}

static Exit refuse_alignment(Core *core, bool is_write, uint32_t address) {
    return take_exception(core, is_write ? CAUSE_STORE_MISALIGNED : CAUSE_LOAD_MISALIGNED, address);
}

static Exit retire_access(Core *core, Instruction instruction, bool must_pause) {
    Exit exit = retire(core, instruction, core->hart.pc + instruction.length);
    return exit == EXIT_NONE && must_pause ? EXIT_PAUSED : exit;
}

static Exit finish_access(Core *core, Instruction instruction, uint32_t address, uint32_t value) {
    uint32_t bits = instruction.bits, size = access_bytes(bits);
    bool is_write = opcode(bits) == OP_STORE;
    if (!is_write) {
        core->hart.x[rd(bits)] = funct3(bits) & 4 ? value : sign_extend(value, 8 * (int)size);
    }
    return retire_access(core, instruction, log_access(core, address, size, value, is_write));
}

static Exit ask_for_register(Core *core, Instruction instruction, uint32_t address, uint32_t value,
                             bool is_write) {
    core->steps_owed = ROUND_TRIP_STEPS;
    core->waiting = instruction;
    core->waits_for_write = is_write;
    core->port.address = address;
    core->port.size = access_bytes(instruction.bits);
    core->port.value = value;
    if (core->port.size < 4) {
        return is_write ? EXIT_NARROW_WRITE : EXIT_NARROW_READ;
    }
    return is_write ? EXIT_WRITE : EXIT_READ;
}

static inline void store_byte(Core *core, uint32_t page, uint32_t offset, uint32_t value) {
    page_bytes(core, page)[offset] = (uint8_t)value;
    if (!core->ram_pages[page].dirty) {
        core_mark_dirty(core, page);
    }
    if (core->ram_pages[page].bound_code) {
        store_in_code(core, page, offset);
    }
}

static inline bool is_permitted(const Core *core, uint32_t address, Permission permission) {
    return pmp_permissions(core, address, 1, data_privilege(&core->hart)) & permission;
}

/* A misaligned access is checked as two, one in each word. It happens whole or not at all. */
Exit step_access(Core *core, Instruction instruction, uint32_t address, bool is_write) {
    uint32_t size = access_bytes(instruction.bits), last = address + size - 1;
    uint32_t value = is_write ? core->hart.x[rs2(instruction.bits)] << (32 - 8 * size) : 0;
    value >>= 32 - 8 * size;
    bool is_aligned = !(address & (size - 1));
    if (core->layout.features.traps_misaligned && size > 1) {
        core->steps_owed = ROUND_TRIP_STEPS;
        if (!is_aligned) {
            return refuse_alignment(core, is_write, address);
        }
    }

    Permission permission = is_write ? MAY_WRITE : MAY_READ;
    if (!is_permitted(core, address, permission)) {
        return refuse_access(core, is_write, address);
    }
    uint32_t first_page = resolve_page(core, address, permission), last_page = first_page;
    if (first_page == NO_PAGE) {
        return !is_aligned || find_region(core, address)
                   ? refuse_access(core, is_write, address)
                   : ask_for_register(core, instruction, address, value, is_write);
    }
    if (!is_aligned) {
        last_page = resolve_page(core, last, permission);
        if (last_page == NO_PAGE || !is_permitted(core, last, permission)) {
            return refuse_access(core, is_write, last & ~3u);
        }
    }

    for (uint32_t i = 0; i < size; i++) {
        uint32_t offset = (address + i) & OFFSET_MASK, page = offset < i ? last_page : first_page;
        if (is_write) {
            store_byte(core, page, offset, value >> 8 * i);
        } else {
            value |= (uint32_t)page_bytes(core, page)[offset] << 8 * i;
        }
    }
    return finish_access(core, instruction, address, value);
}

bool is_legal_atomic(uint32_t bits) {
    Atomic kind = bits >> 27;
    return funct3(bits) == 2 &&
           (kind == LOAD_RESERVED ? !rs2(bits) : kind <= STORE_CONDITIONAL || kind % 4 == 0);
}

static uint32_t combine(Atomic kind, uint32_t old, uint32_t operand) {
    switch (kind) {
    case AMO_ADD:
        return old + operand;
    case AMO_XOR:
        return old ^ operand;
    case AMO_OR:
        return old | operand;
    case AMO_AND:
        return old & operand;
    case AMO_MIN:
        return (int32_t)old < (int32_t)operand ? old : operand;
    case AMO_MAX:
        return (int32_t)old > (int32_t)operand ? old : operand;
    case AMO_MINU:
        return old < operand ? old : operand;
    case AMO_MAXU:
        return old > operand ? old : operand;
    default:
        return operand;
    }
}

Exit step_atomic(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    uint32_t bits = instruction.bits, address = hart->x[rs1(bits)], offset = address & OFFSET_MASK;
    Atomic kind = bits >> 27;
    bool reads = kind != STORE_CONDITIONAL, writes = kind != LOAD_RESERVED;
    Permission permission = writes ? MAY_WRITE : MAY_READ; /* What is writable is readable. */
    core->steps_owed = ROUND_TRIP_STEPS;
    if (address % 4) {
        return refuse_alignment(core, writes, address);
    }
    if (!is_permitted(core, address, permission)) {
        return refuse_access(core, writes, address);
    }
    uint32_t page = resolve_page(core, address, permission);
    if (page == NO_PAGE) {
        return reads && writes && !find_region(core, address)
                   ? ask_for_register(core, instruction, address, 0, false)
                   : refuse_access(core, writes, address);
    }

    uint32_t result, word = arena_word(page, offset);
    memcpy(&result, page_bytes(core, page) + offset, sizeof result);
    bool must_pause = reads && log_access(core, address, 4, result, false);
    if (kind == LOAD_RESERVED) {
        hart->reserved_word = word;
    } else if (kind == STORE_CONDITIONAL) {
        writes = hart->reserved_word == word;
        result = !writes;
        hart->reserved_word = NO_RESERVATION;
    }
    if (writes) {
        uint32_t value = combine(kind, result, hart->x[rs2(bits)]);
        for (uint32_t i = 0; i < 4; i++) {
            store_byte(core, page, offset + i, value >> 8 * i);
        }
        must_pause |= log_access(core, address, 4, value, true);
    }
    hart->x[rd(bits)] = result;
    return retire_access(core, instruction, must_pause);
}

/* An AMO on a register is a read and then a write, in one cycle. */
static Exit continue_register_atomic(Core *core) {
    const Port *port = &core->port;
    uint32_t bits = core->waiting.bits;
    if (!core->waits_for_write) {
        core->atomic_result = port->value;
        uint32_t value = combine(bits >> 27, port->value, core->hart.x[rs2(bits)]);
        return ask_for_register(core, core->waiting, port->address, value, true);
    }
    core->hart.x[rd(bits)] = core->atomic_result;
    bool must_pause = log_access(core, port->address, 4, core->atomic_result, false);
    must_pause |= log_access(core, port->address, 4, port->value, true);
    return retire_access(core, core->waiting, must_pause);
}

Exit finish_register_access(Core *core) {
    Port *port = &core->port;
    uint32_t bits = core->waiting.bits;
    bool refused = port->reply == REPLY_REFUSED;
    port->reply = REPLY_NONE;
    if (bits == EBREAK) {
        core->hart.x[REGISTER_A0] = port->value;
        return retire(core, core->waiting, core->hart.pc + core->waiting.length);
    }
    note_register_access(core, core->waits_for_write, refused);
    if (refused) {
        return refuse_access(core, opcode(bits) != OP_LOAD, port->address);
    }
    return opcode(bits) == OP_ATOMIC
               ? continue_register_atomic(core)
               : finish_access(core, core->waiting, port->address, port->value);
}
