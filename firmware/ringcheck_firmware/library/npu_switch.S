// void npu_switch(struct coroutine *from, const struct coroutine *to);

.macro callee_saved operation, base
    .set offset, 0
    .irp register, ra, sp, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11
    \operation \register, offset(\base)
    .set offset, offset + 4
    .endr
.endm

    .text
    .globl npu_switch
    .type npu_switch, @function
npu_switch:
    callee_saved sw, a0
    callee_saved lw, a1
    ret
    .size npu_switch, . - npu_switch
