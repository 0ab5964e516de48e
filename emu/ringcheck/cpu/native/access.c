/* Loads, stores and atomics, one at a time, on RAM and on registers. */
#include <string.h>

#include "core.h"
#include "encoding.h"

static Exit refuse_access(Core *core, bool is_write, uint32_t address) {
    return take_exception(core, is_write ? CAUSE_STORE_FAULT : CAUSE_LOAD_FAULT, address);
}

static Exit refuse_alignment(Core *core, bool is_write, uint32_t address) {
    return take_exception(core, is_write ? CAUSE_STORE_MISALIGNED : CAUSE_LOAD_MISALIGNED, address);
}

Exit retire_access(Core *core, Instruction instruction, uint32_t next_pc, bool must_pause) {
    Exit exit = retire(core, instruction, next_pc);
    return exit == EXIT_NONE && must_pause ? EXIT_PAUSED : exit;
}

static Exit finish_access(Core *core, Instruction instruction, uint32_t address, uint32_t value) {
    uint32_t bits = instruction.bits, size = access_bytes(bits);
    bool is_write = opcode(bits) == OP_STORE || opcode(bits) == OP_FLOAT_STORE;
    if (opcode(bits) == OP_LOAD) {
        core->hart.x[rd(bits)] = funct3(bits) & 4 ? value : sign_extend(value, 8 * (int)size);
    } else if (!is_write) {
        core->hart.f[rd(bits)] = boxed(value);
        core->hart.mstatus |= STATUS_FS;
    }
    return retire_access(core, instruction, core->hart.pc + instruction.length,
                         log_access(core, address, size, value, is_write));
}

Exit ask_for_register(Core *core, Instruction instruction, uint32_t address, uint32_t value,
                      bool is_write) {
    core->steps_owed = ROUND_TRIP_STEPS;
    core->waiting = instruction;
    core->waits_for_write = is_write;
    core->port.address = address;
    core->port.size = (uint32_t)least(access_bytes(instruction.bits), 4);
    core->port.value = value;
    if (core->port.size < 4) {
        return is_write ? EXIT_NARROW_WRITE : EXIT_NARROW_READ;
    }
    if (serve_plain_register(core, is_write)) {
        return finish_register_access(core);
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

static inline AccessStatus refused(Core *core, Cause cause, uint32_t address) {
    core->port.address = address;
    return (AccessStatus)cause;
}

/* Find the first and last pages of up to a word. A misaligned one is checked as two, one in each
 * word. */
static inline AccessStatus locate(Core *core, uint32_t address, uint32_t size, bool is_write,
                                  uint32_t pages[2]) {
    Permission permission = is_write ? MAY_WRITE : MAY_READ;
    Cause fault = is_write ? CAUSE_STORE_FAULT : CAUSE_LOAD_FAULT;
    uint32_t last = address + size - 1;
    bool is_aligned = !(address & (size - 1));
    if (core->has_armed_trigger &&
        matches_trigger(core, address, size, is_write ? TRIGGER_STORE : TRIGGER_LOAD)) {
        return refused(core, CAUSE_BREAKPOINT, address);
    }
    if (core->layout.features.traps_misaligned && size > 1) {
        core->steps_owed = ROUND_TRIP_STEPS;
        if (!is_aligned) {
            return refused(core, is_write ? CAUSE_STORE_MISALIGNED : CAUSE_LOAD_MISALIGNED,
                           address);
        }
    }
    if (!is_permitted(core, address, permission)) {
        return refused(core, fault, address);
    }
    pages[0] = pages[1] = resolve_page(core, address, permission);
    if (pages[0] == NO_PAGE) {
        AccessStatus status = refused(core, fault, address);
        return !is_aligned || find_region(core, address) ? status : ACCESS_TO_REGISTER;
    }
    if (!is_aligned) {
        pages[1] = resolve_page(core, last, permission);
        if (pages[1] == NO_PAGE || !is_permitted(core, last, permission)) {
            return refused(core, fault, last & ~3u);
        }
    }
    return ACCESS_DONE;
}

/* Gives what was loaded, or stored. */
static inline uint32_t move_bytes(Core *core, uint32_t address, uint32_t size, bool is_write,
                                  const uint32_t pages[2], uint32_t value) {
    const RamPage *ram = &core->ram_pages[pages[0]];
    if (size == 4 && address % 4 == 0 && (!is_write || (ram->dirty && !ram->bound_code))) {
        uint8_t *word = page_bytes(core, pages[0]) + (address & OFFSET_MASK);
        is_write ? memcpy(word, &value, 4) : memcpy(&value, word, 4);
        return value;
    }
    for (uint32_t i = 0; i < size; i++) {
        uint32_t offset = (address + i) & OFFSET_MASK, page = pages[offset < i];
        if (is_write) {
            store_byte(core, page, offset, value >> 8 * i);
        } else {
            value |= (uint32_t)page_bytes(core, page)[offset] << 8 * i;
        }
    }
    return value;
}

Exit step_access(Core *core, Instruction instruction, uint32_t address, bool is_write) {
    const Hart *hart = &core->hart;
    uint32_t bits = instruction.bits, size = access_bytes(bits), pages[2], value = 0;
    if (is_write) {
        value = opcode(bits) == OP_STORE ? hart->x[rs2(bits)] : (uint32_t)hart->f[rs2(bits)];
        value &= UINT32_MAX >> (32 - 8 * size);
    }
    if (core->sanitizer.known.is_instrumented &&
        access_poison(core, address, size, is_write, &value)) {
        return finish_access(core, instruction, address, value);
    }
    AccessStatus status = locate(core, address, size, is_write, pages);
    if (status == ACCESS_DONE) {
        value = move_bytes(core, address, size, is_write, pages, value);
        return finish_access(core, instruction, address, value);
    }
    return status == ACCESS_TO_REGISTER
               ? ask_for_register(core, instruction, address, value, is_write)
               : refuse_words(core, status, is_write);
}

AccessStatus access_words(Core *core, uint32_t address, uint32_t count, bool is_write,
                          uint32_t *words, bool *must_pause) {
    uint32_t pages[MOST_WORDS][2];
    for (uint32_t i = 0; i < count; i++) {
        AccessStatus status = locate(core, address + 4 * i, 4, is_write, pages[i]);
        if (status != ACCESS_DONE) {
            return status;
        }
    }
    for (uint32_t i = 0; i < count; i++, address += 4) {
        words[i] = move_bytes(core, address, 4, is_write, pages[i], is_write ? words[i] : 0);
        *must_pause |= log_access(core, address, 4, words[i], is_write);
    }
    return ACCESS_DONE;
}

Exit refuse_words(Core *core, AccessStatus status, bool is_write) {
    return status == ACCESS_TO_REGISTER ? refuse_access(core, is_write, core->port.address)
                                        : take_exception(core, (Cause)status, core->port.address);
}

/* For a custom instruction, with the value in the port. Python empties the log after each. */
EXPORT int core_access(Core *core, uint32_t address, uint32_t size, int is_write) {
    uint32_t pages[2], value = is_write ? core->port.value : 0;
    AccessStatus status = locate(core, address, size, is_write, pages);
    if (status == ACCESS_DONE) {
        core->port.value = move_bytes(core, address, size, is_write, pages, value);
        log_access(core, address, size, core->port.value, is_write);
        if (is_write && core->sanitizer.state) {
            define_bytes(core, address, size);
        }
    }
    return status;
}

/* The same, once Python has taken it to a register. */
EXPORT void core_note_access(Core *core, uint32_t size, int is_write, int was_refused) {
    core->port.size = size;
    note_register_access(core, is_write, was_refused);
    if (!was_refused) {
        log_access(core, core->port.address, size, core->port.value, is_write);
    }
}

bool is_legal_atomic(uint32_t extensions, uint32_t bits) {
    Atomic kind = bits >> 27;
    if (kind == LOAD_RESERVED || kind == STORE_CONDITIONAL) {
        return extensions & EXT_ZALRSC && funct3(bits) == 2 &&
               (kind != LOAD_RESERVED || !rs2(bits));
    }
    return extensions & EXT_ZAAMO && funct3(bits) == 2 && (kind == AMO_SWAP || kind % 4 == 0);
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
    owe_steps_unless_in_place(core);
    if (core->has_armed_trigger &&
        matches_trigger(core, address, 4, reads * TRIGGER_LOAD | writes * TRIGGER_STORE)) {
        return take_exception(core, CAUSE_BREAKPOINT, address);
    }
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
    return retire_access(core, instruction, hart->pc + instruction.length, must_pause);
}

/* An AMO on a register is a read and then a write, in one cycle. */
static Exit continue_register_atomic(Core *core) {
    const Port *port = &core->port;
    uint32_t bits = core->waiting.bits;
    if (!core->waits_for_write) {
        core->first_result = port->value;
        uint32_t value = combine(bits >> 27, port->value, core->hart.x[rs2(bits)]);
        return ask_for_register(core, core->waiting, port->address, value, true);
    }
    core->hart.x[rd(bits)] = core->first_result;
    bool must_pause = log_access(core, port->address, 4, core->first_result, false);
    must_pause |= log_access(core, port->address, 4, port->value, true);
    return retire_access(core, core->waiting, core->hart.pc + core->waiting.length, must_pause);
}

Exit finish_register_access(Core *core) {
    Port *port = &core->port;
    uint32_t bits = core->waiting.bits;
    bool was_refused = port->reply == REPLY_REFUSED;
    if (core->waiting.kind == KIND_CUSTOM) {
        return finish_custom(core);
    }
    port->reply = REPLY_NONE;
    if (bits == EBREAK) {
        core->hart.x[REGISTER_A0] = port->value;
        return retire(core, core->waiting, core->hart.pc + core->waiting.length);
    }
    note_register_access(core, core->waits_for_write, was_refused);
    if (was_refused) {
        return refuse_access(core, core->waits_for_write || opcode(bits) == OP_ATOMIC,
                             port->address);
    }
    if (access_bytes(bits) == 8) {
        return continue_double_access(core);
    }
    return opcode(bits) == OP_ATOMIC
               ? continue_register_atomic(core)
               : finish_access(core, core->waiting, port->address, port->value);
}
