/* The life of a core, and the loop that chooses between Unicorn and the stepper. */
#include <stdlib.h>

#include "core.h"

/* Python gets control back this often, so that it can be interrupted. */
enum { SLICE_INSTRUCTIONS = 1 << 23 };

/* Lets the bindings check that they were written for this build. */
EXPORT size_t core_shared_bytes(void) {
    return sizeof(Hart) + sizeof(Port) + sizeof(Layout) + sizeof(Region) + sizeof(Watch) +
           sizeof(LoggedAccess) + sizeof(TraceEntry) + sizeof(TranslatorCalls) + sizeof(Knowledge) +
           sizeof(Finding) + sizeof(RoutineCall) + sizeof(PlainRegister) + sizeof(KnownFunction) +
           (SANITIZER_PAGES + TAG_SCALE) * PAGE_BYTES + MARK_CAPACITY * sizeof(uint32_t);
}

EXPORT void core_destroy(Core *core) {
    free_code(core);
    free(core->code_pool);
    free(core->ram_pages);
    free(core->checkpoint.bytes);
    free(core);
}

/* NULL if memory has run out. The result begins with its `Hart`, then its `Port`. */
EXPORT Core *core_create(const Layout *layout) {
    Core *core = calloc(1, sizeof *core);
    if (!core) {
        return NULL;
    }
    core->layout = *layout;
    core->code_region = layout->regions;
    core->ram_pages = calloc(layout->ram_pages, sizeof *core->ram_pages);
    core->code_pool = calloc(layout->code_pages, sizeof *core->code_pool);
    core->checkpoint.bytes = malloc((size_t)CHECKPOINT_CAPACITY * PAGE_BYTES);
    if (!core->ram_pages || !core->code_pool || !core->checkpoint.bytes) {
        core_destroy(core);
        return NULL;
    }
    core->hart.cycles_per_tick = 1;
    prepare_unicorn(core);
    core_reset(core);
    return core;
}

static Exit skip_idle_time(Core *core) {
    if (core->port.log_count) {
        return EXIT_PAUSED; /* Whoever reads the log may set an earlier deadline. */
    }
    if (core->port.deadline_cycle == NEVER) {
        return EXIT_IDLE;
    }
    core->hart.cycle = core->port.deadline_cycle;
    return EXIT_PAUSED;
}

/* Finish the register access that has a reply, if any, then run until a limit in the port. */
EXPORT Exit core_run(Core *core) {
    Hart *hart = &core->hart;
    Port *port = &core->port;
    core_settle_shadows(core);
    core->fetch_page = NO_PAGE;
    if (core->sanitizer.state) {
        keep_state(core, core->sanitizer.state, 1);
    }
    Exit exit = port->reply == REPLY_NONE ? EXIT_NONE : finish_register_access(core);
    uint64_t retired_limit = least(port->retired_limit, hart->retired + SLICE_INSTRUCTIONS);
    while (exit == EXIT_NONE) {
        if (hart->clic.claimed) {
            port->value = hart->clic.claimed - 1u;
            hart->clic.claimed = 0;
            return EXIT_CLAIM;
        }
        if (hart->cycle >= port->deadline_cycle || hart->retired >= retired_limit ||
            is_trace_full(core)) {
            return EXIT_PAUSED;
        }
        if (hart->cycle < hart->busy_until_cycle) {
            hart->cycle = least(hart->busy_until_cycle, port->deadline_cycle);
            continue;
        }
        if (hart->cycle < hart->waits_until_cycle && !core_is_woken(core)) {
            hart->cycle = least(hart->waits_until_cycle, port->deadline_cycle);
            continue;
        }
        hart->waits_until_cycle = 0;
        if ((exit = poll_interrupts(core)) != EXIT_NONE) {
            return exit == EXIT_IDLE ? skip_idle_time(core) : exit;
        }
        if (hart->clic.claimed) {
            continue;
        }
        uint64_t budget = least(port->deadline_cycle - hart->cycle, retired_limit - hart->retired);
        bool translate = core->at_entry_point && !core->steps_owed && budget > ROUND_TRIP_STEPS &&
                         !core->sanitizer.state && can_run_translated(core);
        exit = translate ? run_translated(core, budget) : step(core, budget);
    }
    return exit;
}
