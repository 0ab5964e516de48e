/* Executes one unprivileged instruction, with everything that Unicorn cannot do exactly. */
#include "core.h"
#include "encoding.h"
#include "executing.h"

enum { FENCE_WRITES = 1, FENCE_OUTPUTS = 4 };

__attribute__((noinline)) Exit open_fetch_page(Core *core, uint32_t address) {
    uint32_t page = resolve_page(core, address, MAY_EXECUTE);
    Privilege privilege = core->hart.privilege;
    if (page == NO_PAGE || !(pmp_permissions(core, address, 2, privilege) & MAY_EXECUTE)) {
        return take_exception(core, CAUSE_FETCH_FAULT, address);
    }
    if (is_stale(core, page)) {
        core_mark_dirty(core, page);
        core->layout.write_epochs[page] = 0; /* One report for each write. */
        return EXIT_STALE_FETCH;
    }
    bool is_uniform = page_permissions(core, address, privilege) & MAY_EXECUTE;
    core->fetch_page = is_uniform ? address >> PAGE_SHIFT : NO_PAGE;
    core->fetch_bytes = page_bytes(core, page);
    return EXIT_NONE;
}

static inline Exit fetch_half(Core *core, uint32_t address, uint32_t *half) {
    if (address >> PAGE_SHIFT != core->fetch_page) {
        Exit exit = open_fetch_page(core, address);
        if (exit != EXIT_NONE) {
            return exit;
        }
    }
    const uint8_t *bytes = core->fetch_bytes + (address & OFFSET_MASK);
    *half = bytes[0] | (uint32_t)bytes[1] << 8;
    return EXIT_NONE;
}

static bool is_sp_adjustment_at(const Core *core, uint32_t address) {
    uint32_t bits = 0;
    for (uint32_t i = 0; i < length_of(bits); i++) {
        uint32_t page = resolve_page(core, address + i, MAY_EXECUTE);
        if (page == NO_PAGE) {
            return false;
        }
        bits |= (uint32_t)page_bytes(core, page)[(address + i) & OFFSET_MASK] << 8 * i;
    }
    return adjusts_sp(decode(core->layout.features.extensions, bits).bits);
}

__attribute__((noinline)) static bool overflows_stack(Core *core, uint32_t bits) {
    Hart *hart = &core->hart;
    /* Between the two halves of `la sp, ...` the value means nothing. */
    if ((opcode(bits) == OP_LUI || opcode(bits) == OP_AUIPC) &&
        is_sp_adjustment_at(core, hart->pc)) {
        return false;
    }
    bool was_inside = hart->stack_entered;
    uint32_t sp = hart->x[REGISTER_SP];
    hart->stack_entered = hart->stack_low <= sp && sp <= hart->stack_high;
    return was_inside && !hart->stack_entered;
}

/* Where the opcode is known, most of this falls away. */
HOT Exit retire_in_line(Core *core, Instruction instruction, uint32_t next_pc) {
    Hart *hart = &core->hart;
    uint32_t pc = hart->pc;
    uint32_t *marked = &core->marked[pc / 2 % EXPANSION_CAPACITY];
    if (*marked != pc + instruction.length - 1) {
        *marked = pc + instruction.length - 1;
        mark_executed(core, pc, instruction.length);
    }
    bool is_custom = instruction.kind == KIND_CUSTOM;
    core->at_entry_point =
        is_custom ? next_pc != pc + instruction.length : is_jump(instruction.bits);
    advance(core, pc, next_pc, core->at_entry_point);
    if (core->port.is_tracing) {
        trace(core, pc, instruction);
    }
    bool waits = core->sanitizer.state && follow(core, instruction);
    if (hart->stack_limited &&
        (writes_sp(instruction.bits) || is_custom || instruction.kind == KIND_MULTIPLE) &&
        overflows_stack(core, instruction.bits)) {
        core->port.address = pc;
        return EXIT_STACK_OVERFLOW;
    }
    return waits ? EXIT_PAUSED : EXIT_NONE;
}

Exit retire(Core *core, Instruction instruction, uint32_t next_pc) {
    return retire_in_line(core, instruction, next_pc);
}

Exit step_fence(Core *core, Instruction instruction) {
    uint32_t bits = instruction.bits;
    owe_steps_unless_in_place(core);
    if (funct3(bits) == 1) {
        core->hart.fetch_epoch++;
    } else if (field(bits, 27, 24) & FENCE_WRITES &&
               field(bits, 23, 20) & (FENCE_WRITES | FENCE_OUTPUTS)) {
        core->hart.fence_count++;
        shadow_memories(core);
    }
    return retire(core, instruction, core->hart.pc + instruction.length);
}

HOT Exit take_jump(Core *core, Instruction instruction, uint32_t link, uint32_t target) {
    if (target % 4 && !has(core, EXT_ZCA)) {
        return take_exception(core, CAUSE_FETCH_MISALIGNED, target);
    }
    core->hart.x[link] = core->hart.pc + instruction.length;
    return retire_in_line(core, instruction, target);
}

__attribute__((noinline)) static Exit execute_extended(Core *core, Instruction instruction) {
    uint32_t bits = instruction.bits, *x = core->hart.x;
    switch (instruction.kind) {
    case KIND_ILLEGAL:
        return refuse_instruction(core, instruction);
    case KIND_FLOAT:
        return step_float(core, instruction);
    case KIND_CACHE_BLOCK:
        return step_cache_block(core, instruction);
    case KIND_MULTIPLE:
        return step_multiple(core, instruction);
    default:
        x[rd(bits)] = manipulate_bits(instruction.kind, bits, x[rs1(bits)],
                                      opcode(bits) == OP_IMMEDIATE ? rs2(bits) : x[rs2(bits)]);
        return retire(core, instruction, core->hart.pc + instruction.length);
    }
}

HOT Exit execute(Core *core, Instruction instruction) {
    if (__builtin_expect(instruction.kind != KIND_BASE, 0)) {
        return execute_extended(core, instruction);
    }
    uint32_t bits = instruction.bits, function = funct3(bits), *x = core->hart.x;
    uint32_t pc = core->hart.pc, next_pc = pc + instruction.length;
    uint32_t left = x[rs1(bits)], right = x[rs2(bits)];
    bool alternate = bits >> 25 == VARIANT_ALTERNATE;
    switch (opcode(bits)) {
    case OP_LOAD:
        return step_access(core, instruction, left + i_immediate(bits), false);
    case OP_STORE:
        return step_access(core, instruction, left + s_immediate(bits), true);
    case OP_ATOMIC:
        return step_atomic(core, instruction);
    case OP_SYSTEM:
        return step_system(core, instruction);
    case OP_FENCE:
        return step_fence(core, instruction);
    case OP_LUI:
    case OP_AUIPC:
        x[rd(bits)] = (bits & ~0xfffu) + (opcode(bits) == OP_AUIPC ? pc : 0);
        break;
    case OP_JAL:
        return take_jump(core, instruction, rd(bits), pc + j_immediate(bits));
    case OP_JALR:
        return take_jump(core, instruction, rd(bits), (left + i_immediate(bits)) & ~1u);
    case OP_BRANCH:
        if (is_taken(function, left, right)) {
            return take_jump(core, instruction, 0, pc + b_immediate(bits));
        }
        return retire_in_line(core, instruction, next_pc);
    case OP_IMMEDIATE:
        x[rd(bits)] = calculate(function, function == 5 && alternate, left, i_immediate(bits));
        return retire_in_line(core, instruction, next_pc);
    case OP_REGISTER:
        x[rd(bits)] = bits >> 25 == VARIANT_MULTIPLY ? multiply_or_divide(function, left, right)
                                                     : calculate(function, alternate, left, right);
        return retire_in_line(core, instruction, next_pc);
    }
    return retire(core, instruction, next_pc);
}

/* Asked after the fetch, so that a breakpoint in a page is met once, when the page is in. */
static inline bool is_at_breakpoint(const Core *core) {
    const Hart *hart = &core->hart;
    return core->breakpoint_count && has_breakpoint(core, hart->pc) &&
           (hart->pc != core->port.passed_pc || hart->retired != core->port.passed_retired);
}

static Exit fetch(Core *core, Instruction *instruction) {
    uint32_t low = 0, high = 0;
    Instruction *known = &core->expansions[core->hart.pc / 2 % EXPANSION_CAPACITY];
    Exit exit = fetch_half(core, core->hart.pc, &low);
    if (exit == EXIT_NONE && length_of(low) == 2 && known->length && known->first_half == low) {
        *instruction = *known;
        return EXIT_NONE;
    }
    if (exit == EXIT_NONE && length_of(low) == 4) {
        exit = fetch_half(core, core->hart.pc + 2, &high);
    }
    if (exit != EXIT_NONE) {
        return exit;
    }
    if (known->length != 4 || known->bits != (high << 16 | low)) {
        *known = decode(core->layout.features.extensions, high << 16 | low);
    }
    *instruction = *known;
    return EXIT_NONE;
}

/* Retire the jump to itself that has just run, this many times more. */
__attribute__((noinline)) static void spin(Core *core, uint64_t count) {
    Hart *hart = &core->hart;
    uint8_t *edge = &core->layout.edges[edge_index(edge_source(hart->pc), hart->pc)];
    *edge = (uint8_t)least(*edge + count, UINT8_MAX);
    uint64_t noted = least(count, RECENT_BRANCHES);
    hart->branch_count += count - noted;
    while (noted--) {
        note_branch(hart, hart->pc, hart->pc);
    }
    hart->cycle += count;
    hart->retired += count;
}

Exit step(Core *core, uint64_t budget) {
    for (;;) {
        Exit exit = core->sanitizer.state ? step_quickly(core, &budget) : EXIT_NONE;
        if (exit != EXIT_NONE || !budget) {
            return exit;
        }
        uint32_t pc = core->hart.pc;
        Instruction instruction = {0};
        if (core->has_armed_trigger && matches_trigger(core, pc, 1, TRIGGER_EXECUTE)) {
            return take_exception(core, CAUSE_BREAKPOINT, pc);
        }
        exit = fetch(core, &instruction);
        if (exit == EXIT_NONE) {
            exit = is_at_breakpoint(core) ? EXIT_BREAKPOINT
                   : core->sanitizer.state && inspect(core, instruction)
                       ? EXIT_SANITIZER
                       : execute(core, instruction);
        }
        if (core->hart.pc == pc && exit == EXIT_NONE && targets_itself(instruction.bits) &&
            !core->port.is_tracing && !has_breakpoint(core, pc)) {
            spin(core, budget - 1);
            return EXIT_NONE;
        }
        if (core->steps_owed && !--core->steps_owed) {
            core->at_entry_point = true;
        }
        /* Only a SYSTEM instruction can unmask an interrupt or go to sleep. */
        if (exit != EXIT_NONE || !--budget || opcode(instruction.bits) == OP_SYSTEM ||
            (core->at_entry_point && !core->steps_owed) || is_trace_full(core)) {
            return exit;
        }
    }
}
