/* Link this into an instrumented build. Ringcheck knows these functions by name, and makes each
 * check when one is called, so on a chip they do nothing. */
.text

.macro function name
.globl \name
.type \name, @function
\name:
.endm

.macro served name
function \name
    ret
.size \name, . - \name
.endm

.irp size, 1, 2, 4, 8, 16, N
served __asan_load\size\()_noabort
served __asan_store\size\()_noabort
.endr

.irp name, register_globals, unregister_globals, handle_no_return, alloca_poison, allocas_unpoison
served __asan_\name
.endr

.irp name, add_overflow, sub_overflow, mul_overflow, negate_overflow, divrem_overflow
served __ubsan_handle_\name
.endr
.irp name, shift_out_of_bounds, out_of_bounds, type_mismatch_v1, pointer_overflow, invalid_builtin
served __ubsan_handle_\name
.endr
.irp name, load_invalid_value, vla_bound_not_positive, builtin_unreachable, missing_return
served __ubsan_handle_\name
.endr
.irp name, nonnull_arg, nonnull_return_v1, alignment_assumption, float_cast_overflow
served __ubsan_handle_\name
.endr
served __ubsan_handle_function_type_mismatch
