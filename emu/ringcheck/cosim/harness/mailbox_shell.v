// The mailbox. `pulse` is the chip's cold reset.
module ringcheck_mailbox_shell;
    wire [8:0] irq;
    wire host_interrupt, host_interrupted, busy;

    wire [10:0] outputs = {irq, host_interrupt, host_interrupted};
    wire is_active = 0, is_due = busy;
    `include "ringcheck_shell.vh"

    mailbox twin (
        .*,
        .cold_reset(pulse), .s_axil_awaddr(s_axil_awaddr[7:0]), .s_axil_araddr(s_axil_araddr[7:0])
    );
endmodule
