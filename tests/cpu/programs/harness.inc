/* The frame of each program that runs on both Ringcheck and QEMU. A program starts at `main` and
 * ends with `finish`, which prints everything from `state` on. s9 to s11 belong to the harness. */
#define CLINT_MSIP 0x02000000
#define CLINT_MTIMECMP 0x02004000
#define CLINT_MTIME 0x0200bff8
#define NOWHERE 0x00200000
#define UART 0x10000000
#define MPP 0x1800
#define MPRV 0x20000
#define TW 0x200000
#define PMP_R 1
#define PMP_W 2
#define PMP_X 4
#define PMP_RWX 7
#define PMP_TOR 0x08
#define PMP_NA4 0x10
#define PMP_NAPOT 0x18
#define PMP_LOCK 0x80

.macro note registers:vararg
    .irp register, \registers
    sw \register, 0(s11)
    addi s11, s11, 4
    .endr
.endm
.macro note_csr names:vararg
    .irp name, \names
    csrr s9, \name
    note s9
    .endr
.endm
.macro csr operation, name, value
    li s9, \value
    csr\operation \name, s9
.endm
/* Sets a PMP address register to a label, with low bits for NAPOT. */
.macro pmp_at index, label, low_bits=0
    la s9, \label
    srli s9, s9, 2
    ori s9, s9, \low_bits
    csrw pmpaddr\index, s9
.endm
.macro open_all_memory
    csr w, pmpaddr15, -1
    csr w, pmpcfg3, (PMP_NAPOT | PMP_RWX) << 24
.endm
/* Until the next `ecall`. */
.macro enter_user_mode
    csr c, mstatus, MPP
    la s9, 99f
    csrw mepc, s9
    mret
99:
.endm
.macro finish
    j print_state
.endm

.option norelax
.text
.globl _start
_start:
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    li x\n, 0
    .endr
    la s11, notes
    la s9, on_trap
    csrw mtvec, s9
    j main

/* Notes the trap. Then masks an interrupt, returns from a call that could not be fetched, or skips
 * the instruction. An `ecall` comes back in machine mode. */
.balign 4
on_trap:
    note_csr mcause, mepc, mstatus
    csrr s10, mcause
    bgez s10, 1f
    li s9, 1
    sll s9, s9, s10
    csrc mie, s9
    mret
1:  li s9, 3
    beq s10, s9, 2f /* After `ebreak`, mtval may be 0 or the pc. */
    note_csr mtval
2:  li s9, 1
    bne s10, s9, 3f
    csrw mepc, ra
    mret
3:  li s9, 8
    bne s10, s9, 4f
    csr s, mstatus, MPP
4:  csrr s10, mepc
    lbu s9, 0(s10)
    not s9, s9
    andi s9, s9, 3
    addi s10, s10, 2
    bnez s9, 5f
    addi s10, s10, 2
5:  csrw mepc, s10
    mret

print_state:
    note x1,x2,x3,x4,x5,x6,x7,x8,x9,x10,x11,x12,x13,x14,x15,x16,x17,x18,x19,x20,x21,x22,x23,x24
    note x28,x29,x30,x31
    note_csr mstatus, mie, mtvec, mscratch, mepc, mcause
    la t0, state
    li t1, UART
1:  lbu t2, 5(t1)
    andi t2, t2, 0x20
    beqz t2, 1b
    lbu t2, 0(t0)
    sb t2, 0(t1)
    addi t0, t0, 1
    bne t0, s11, 1b
    li t0, 0x100000
    li t1, 0x5555
    sw t1, 0(t0)
    j .

.data
.balign 4
state:
.bss
.balign 4
notes:
.text
