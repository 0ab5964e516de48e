// The reset controller, which takes the time from `time_cycles` rather than from its clock.
module ringcheck_reset_controller_shell;
    wire irq, bite, warm_reset, cold_reset, held, released, due_valid, busy;
    wire [1:0] cause;
    wire [18:0] engine_reset;
    wire [63:0] due_cycles;

    wire [89:0] outputs = {
        irq, warm_reset, cold_reset, cause, released, engine_reset, due_valid, due_cycles
    };
    wire is_active = 0, is_due = busy;
    `include "ringcheck_shell.vh"

    reset_controller twin (
        .*, .s_axil_awaddr(s_axil_awaddr[7:0]), .s_axil_araddr(s_axil_araddr[7:0])
    );
endmodule
