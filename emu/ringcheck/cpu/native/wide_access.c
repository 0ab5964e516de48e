/* Instructions that reach more than a word: Zcmp, Zicbom, Zicboz, and the D extension's. */
#include "core.h"
#include "encoding.h"

/* Bits 12 to 8 of those of Zcmp that have a list of registers. */
enum { PUSH = 0x18, POP = 0x1a, POP_RETURN_ZERO = 0x1c, POP_RETURN = 0x1e };
enum { MOVE_TO_SAVED = 1, MOVE_FROM_SAVED = 3, SHORTEST_LIST = 4, LONGEST_LIST = 15 };

static uint32_t saved_register(uint32_t index) {
    return index < 2 ? 8 + index : 16 + index;
}

/* Of ra, s0, s1 and so on. No list ends with s10. */
static uint32_t listed_count(uint32_t half) {
    return field(half, 7, 4) - 3 + (field(half, 7, 4) == LONGEST_LIST);
}

static uint32_t frame_bytes(uint32_t half) {
    return ((4 * listed_count(half) + 15) & ~15u) + 16 * field(half, 3, 2);
}

static bool is_move_pair(uint32_t half) {
    return field(half, 12, 10) == 3;
}

uint32_t summarise_multiple(uint32_t half) {
    uint32_t second = saved_register(field(half, 4, 2)), way = field(half, 6, 5);
    if ((half & 0xe003) != 0xa002) {
        return 0;
    }
    if (is_move_pair(half)) {
        bool differ = field(half, 9, 7) != field(half, 4, 2);
        return way == MOVE_FROM_SAVED           ? i_type(OP_IMMEDIATE, 0, REGISTER_A1, second, 0)
               : way == MOVE_TO_SAVED && differ ? i_type(OP_IMMEDIATE, 0, second, REGISTER_A1, 0)
                                                : 0;
    }
    switch (field(half, 7, 4) < SHORTEST_LIST ? 0 : field(half, 12, 8)) {
    case PUSH:
        return i_type(OP_IMMEDIATE, 0, REGISTER_SP, REGISTER_SP, -frame_bytes(half));
    case POP:
        return i_type(OP_IMMEDIATE, 0, REGISTER_SP, REGISTER_SP, frame_bytes(half));
    case POP_RETURN_ZERO:
    case POP_RETURN:
        return i_type(OP_JALR, 0, 0, REGISTER_RA, 0);
    default:
        return 0;
    }
}

/* For a move, the registers are the first pair's destination and source. */
uint32_t list_registers(uint32_t half, uint32_t sp, uint8_t *registers, uint32_t *address) {
    if (is_move_pair(half)) {
        bool saves = field(half, 6, 5) == MOVE_TO_SAVED;
        registers[!saves] = (uint8_t)saved_register(field(half, 9, 7));
        registers[saves] = REGISTER_A0;
        *address = sp;
        return 0;
    }
    uint32_t count = listed_count(half);
    for (uint32_t i = 0; i < count; i++) {
        registers[i] = (uint8_t)(i ? saved_register(i - 1) : REGISTER_RA);
    }
    *address = sp + (field(half, 12, 8) == PUSH ? 0 : frame_bytes(half)) - 4 * count;
    return count;
}

Exit step_multiple(Core *core, Instruction instruction) {
    uint32_t half = instruction.first_half, *x = core->hart.x, next_pc = core->hart.pc + 2;
    uint8_t registers[MOST_WORDS];
    uint32_t address, count = list_registers(half, x[REGISTER_SP], registers, &address);
    if (!count) {
        x[registers[0]] = x[registers[1]];
        x[rd(instruction.bits)] = x[rs1(instruction.bits)];
        return retire(core, instruction, next_pc);
    }
    uint32_t operation = field(half, 12, 8), words[MOST_WORDS];
    bool pushes = operation == PUSH, must_pause = false;
    for (uint32_t i = 0; i < count; i++) {
        words[i] = x[registers[i]];
    }
    AccessStatus status = access_words(core, address, count, pushes, words, &must_pause);
    if (status != ACCESS_DONE) {
        return refuse_words(core, status, pushes);
    }
    for (uint32_t i = 0; i < count; i++) {
        x[registers[i]] = words[i];
    }
    x[REGISTER_SP] += pushes ? -frame_bytes(half) : frame_bytes(half);
    x[REGISTER_A0] = operation == POP_RETURN_ZERO ? 0 : x[REGISTER_A0];
    next_pc = operation >= POP_RETURN_ZERO ? x[REGISTER_RA] & ~1u : next_pc;
    core->steps_owed = ROUND_TRIP_STEPS;
    return retire_access(core, instruction, next_pc, must_pause);
}

/* The core has no cache, so only `cbo.zero` has an effect. */
Exit step_cache_block(Core *core, Instruction instruction) {
    const Hart *hart = &core->hart;
    uint32_t operation = instruction.bits >> 20, address = hart->x[rs1(instruction.bits)];
    uint32_t size = core->layout.features.cache_block_bytes, start = address & -size;
    uint32_t enable = operation == CBO_ZERO         ? ENABLE_ZERO
                      : operation == CBO_INVALIDATE ? ENABLE_INVALIDATE
                                                    : ENABLE_CLEAN;
    if (hart->privilege == USER_MODE && !(read_csr(core, CSR_MENVCFG) & enable)) {
        return take_exception(core, CAUSE_ILLEGAL, instruction.bits);
    }
    bool must_pause = false;
    if (operation == CBO_ZERO) {
        uint32_t zeros[MOST_WORDS] = {0};
        AccessStatus status = access_words(core, start, size / 4, true, zeros, &must_pause);
        core->port.address = address;
        if (status != ACCESS_DONE) {
            return refuse_words(core, status, true);
        }
    } else if (!(pmp_permissions(core, start, size, data_privilege(hart)) & ~MAY_EXECUTE)) {
        return take_exception(core, CAUSE_STORE_FAULT, address);
    }
    return retire_access(core, instruction, hart->pc + 4, must_pause);
}

static Exit finish_double(Core *core, Instruction instruction, uint32_t low, uint32_t high,
                          bool must_pause) {
    Hart *hart = &core->hart;
    if (opcode(instruction.bits) == OP_FLOAT_LOAD) {
        hart->f[rd(instruction.bits)] = (uint64_t)high << 32 | low;
        hart->mstatus |= STATUS_FS;
    }
    return retire_access(core, instruction, hart->pc + instruction.length, must_pause);
}

Exit step_double_access(Core *core, Instruction instruction, uint32_t address, bool is_write) {
    uint64_t value = core->hart.f[rs2(instruction.bits)];
    uint32_t words[] = {(uint32_t)value, (uint32_t)(value >> 32)};
    bool must_pause = false;
    if (address % 8 && core->layout.features.traps_misaligned) {
        return take_exception(core, is_write ? CAUSE_STORE_MISALIGNED : CAUSE_LOAD_MISALIGNED,
                              address);
    }
    AccessStatus status = access_words(core, address, 2, is_write, words, &must_pause);
    if (status == ACCESS_TO_REGISTER && address % 8 == 0 &&
        pmp_permissions(core, address, 8, data_privilege(&core->hart)) &
            (is_write ? MAY_WRITE : MAY_READ)) {
        core->waits_for_high_word = false;
        return ask_for_register(core, instruction, address, words[0], is_write);
    }
    return status == ACCESS_DONE ? finish_double(core, instruction, words[0], words[1], must_pause)
                                 : refuse_words(core, status, is_write);
}

/* On registers it is two accesses in one cycle, the low word first. */
Exit continue_double_access(Core *core) {
    const Port *port = &core->port;
    bool must_pause = log_access(core, port->address, 4, port->value, core->waits_for_write);
    if (core->waits_for_high_word) {
        return finish_double(core, core->waiting, core->first_result, port->value, must_pause);
    }
    core->waits_for_high_word = true;
    core->first_result = port->value;
    uint32_t high = (uint32_t)(core->hart.f[rs2(core->waiting.bits)] >> 32);
    return ask_for_register(core, core->waiting, port->address + 4, high, core->waits_for_write);
}
