/* The calls between the sanitizers' parts. core.h includes this, once it has defined `Core`. */
#pragma once

/* tags.c */
static inline const PageView *view_page(Core *core, uint32_t address);
static inline Tag word_tag(Core *core, uint32_t address);
static inline void set_word_tag(Core *core, uint32_t address, Tag tag);
static inline Tag load_tag(Core *core, uint32_t address, uint32_t size);
static inline void store_tag(Core *core, uint32_t address, uint32_t size, Tag tag);
void fill_tags(Core *core, uint32_t start, uint32_t end, Tag tag);
void define_bytes(Core *core, uint32_t address, uint32_t length);
/* Call when a part of the state past its first page has changed. */
void keep_state(Core *core, const void *part, size_t bytes);
void reset_sanitizers(Core *core);

/* definedness.c */
uint32_t undefined_result(Instruction instruction, uint32_t left, uint32_t left_undefined,
                          uint32_t right, uint32_t right_undefined);
/* `function` is a branch's. */
bool is_undecided(uint32_t function, uint32_t left, uint32_t left_undefined, uint32_t right,
                  uint32_t right_undefined);

/* provenance.c */
static inline Tag constant_tag(Core *core, Nature nature, uint32_t value);
static inline Tag derive(Core *core, Instruction instruction);
/* The first object that ends after the address, which may be one past the list. */
const Object *object_from(const Object *objects, uint32_t count, uint32_t address);
const Object *object_at(const Object *objects, uint32_t count, uint32_t address);
static inline uint32_t route(Tag tag);
static inline void pass_pointers(Core *core);

/* overruns.c */
bool overruns_global(Core *core, Tag pointer, uint32_t address, uint32_t size, bool is_write);
/* Whether the instruction stays in the global that it has reached before. */
static inline bool reaches_usual_global(const Core *core, Tag pointer, uint32_t address);
/* Call before each instruction while a doubt is open. If it is true, there is a finding. */
bool ends_doubted_walk(Core *core, uint32_t bits);
bool walks_section(const Core *core, Tag pointer, uint32_t address);
bool collides_with_global(Core *core, uint32_t sp, uint32_t new_sp);

/* known_functions.c */
const KnownFunction *function_at(const Core *core, uint32_t address);
bool misuses_heap(Core *core, uint32_t serial, uint32_t address, uint32_t size, bool is_write);
bool inspect_call(Core *core, const KnownFunction *function);
void follow_jump(Core *core);
/* Make an access to an instrumented build's poison, if that is what it is. */
bool access_poison(Core *core, uint32_t address, uint32_t size, bool is_write, uint32_t *value);

/* inspecting.c */
/* Before an instruction runs. True if `finding` must be reported first. */
static inline bool inspect(Core *core, Instruction instruction);
/* Whether `inspect` would neither find nor learn anything from a load or a store in RAM. */
static inline bool is_usual_access(Core *core, uint32_t bits, uint32_t offset, bool is_write);
static inline int32_t frame_change(const Core *core, Instruction instruction);
bool found(Core *core, Finding finding);

/* following.c */
/* After it has run. True if the core must wait for an interrupt. */
static inline bool follow(Core *core, Instruction instruction);

/* quick_step.c */
/* Step while the instructions are common ones, if at all, and take them from the budget. */
Exit step_quickly(Core *core, uint64_t *budget);
