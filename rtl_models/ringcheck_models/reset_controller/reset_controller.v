// Engine, warm and cold resets, and the watchdog. The twin of model.py.
//
// A pulse is high for one clock. One that a write causes rises with that write's s_axil_bvalid.
// The watchdog acts once a clock, earliest deadline first, and the bark wins a tie. An access
// waits until nothing is due, so a late feed comes too late however far the time has jumped.
//
// The block's own warm and cold resets clear the watchdog: do not feed them back to rst. The
// model's faults are writes to REQUEST, and its reset() is a zero in BARK_CYCLES and BITE_CYCLES.
`include "ringcheck_constants.vh"
`default_nettype none

module reset_controller (
    input  wire        clk,
    // Power-on, synchronous: the controller is held, the cause is COLD and the watchdog is off.
    input  wire        rst,
    // The chip's timebase. It may stand still, wrap, or jump ahead by less than 2**63.
    // A feed counts from its value at the edge that raises the feed's s_axil_bvalid.
    input  wire [63:0] time_cycles,

    // An offset with no register gets SLVERR.
    input  wire [7:0]  s_axil_awaddr,
    input  wire        s_axil_awvalid,
    output wire        s_axil_awready,
    input  wire [31:0] s_axil_wdata,
    input  wire [3:0]  s_axil_wstrb,
    input  wire        s_axil_wvalid,
    output wire        s_axil_wready,
    output wire [1:0]  s_axil_bresp,
    output wire        s_axil_bvalid,
    input  wire        s_axil_bready,
    input  wire [7:0]  s_axil_araddr,
    input  wire        s_axil_arvalid,
    output wire        s_axil_arready,
    output wire [31:0] s_axil_rdata,
    output wire [1:0]  s_axil_rresp,
    output wire        s_axil_rvalid,
    input  wire        s_axil_rready,

    // A pulse: the bark.
    output reg         irq,
    // A pulse: the bite. warm_reset pulses with it, unless the controller is held.
    output reg         bite,
    // A pulse: reset the blocks that a warm reset covers, and restart the controller.
    output reg         warm_reset,
    // A pulse: reset the whole chip.
    output reg         cold_reset,
    // The ResetCause of the latest reset. It changes as that reset's pulse rises.
    output reg  [1:0]  cause,
    // A level: the controller must not run. It rises with cold_reset and falls with released.
    output reg         held,
    // A pulse: start the controller.
    output reg         released,
    // Pulses: the bits written to ENGINE_RESET.
    output reg  [18:0] engine_reset,
    // A bark or a bite is to come, when time_cycles reaches due_cycles.
    output wire        due_valid,
    output wire [63:0] due_cycles,
    // While this is low and the inputs rest, clocks change nothing. It follows time_cycles
    // without a clock: it is high as soon as a bark or a bite is due.
    output wire        busy
);
    wire        write_valid, unused_read_valid, bus_busy;
    wire [7:0]  write_offset, read_offset;
    wire [31:0] write_data;
    reg  [31:0] read_data;

    reg [31:0] bark_cycles, bite_cycles;
    reg [63:0] bark_deadline, bite_deadline;
    reg        bark_armed, bite_armed;

    // By the sign of the difference, which is right across the timebase's wrap.
    function is_not_before(input [63:0] moment, input [63:0] deadline);
        is_not_before = $signed(moment - deadline) >= 0;
    endfunction

    function is_register(input [7:0] offset);
        case (offset)
            `RC_RESET_CONTROLLER_REQUEST, `RC_RESET_CONTROLLER_STATUS,
            `RC_RESET_CONTROLLER_ENGINE_RESET, `RC_RESET_CONTROLLER_BARK_CYCLES,
            `RC_RESET_CONTROLLER_BITE_CYCLES, `RC_RESET_CONTROLLER_FEED: is_register = 1;
            default: is_register = 0;
        endcase
    endfunction

    wire bark_is_next = bark_armed && (!bite_armed || is_not_before(bite_deadline, bark_deadline));
    wire is_due = due_valid && is_not_before(time_cycles, due_cycles);
    wire barks = is_due && bark_is_next;
    wire bites = is_due && !bark_is_next;

    wire writes = write_valid && !is_due;
    wire requests = writes && write_offset == `RC_RESET_CONTROLLER_REQUEST;
    wire asks_cold = requests && write_data[`RC_RESET_CONTROLLER_REQUEST_COLD_BITS];
    wire asks_warm = requests && write_data[`RC_RESET_CONTROLLER_REQUEST_WARM_BITS] && !asks_cold;
    wire asks_release = requests && write_data[`RC_RESET_CONTROLLER_REQUEST_RELEASE_BITS]
        && !asks_cold && !asks_warm;
    // The boot after a release must still see that its cause is COLD.
    wire resets_warm = (asks_warm || bites) && !held;

    axil_registers registers (
        .*,
        .write_ready(!is_due),
        .write_error(!is_register(write_offset)),
        .read_valid(unused_read_valid),
        .read_ready(!is_due),
        .read_error(!is_register(read_offset)),
        .busy(bus_busy)
    );

    assign due_valid = bark_armed || bite_armed;
    assign due_cycles = bark_is_next ? bark_deadline : bite_deadline;
    // The other pulses never outlast their write's response, or the bite.
    assign busy = bus_busy || is_due || irq || bite;

    always @* begin
        read_data = 0;
        case (read_offset)
            `RC_RESET_CONTROLLER_STATUS: begin
                read_data[`RC_RESET_CONTROLLER_STATUS_CAUSE_BITS] = cause;
                read_data[`RC_RESET_CONTROLLER_STATUS_HELD_BITS] = held;
            end
            `RC_RESET_CONTROLLER_BARK_CYCLES: read_data = bark_cycles;
            `RC_RESET_CONTROLLER_BITE_CYCLES: read_data = bite_cycles;
            default: ;
        endcase
    end

    always @(posedge clk) begin
        irq <= barks;
        bite <= bites;
        warm_reset <= resets_warm;
        cold_reset <= asks_cold;
        released <= asks_release && held;
        engine_reset <= 0;
        if (writes && write_offset == `RC_RESET_CONTROLLER_ENGINE_RESET)
            engine_reset <= write_data[18:0];
        if (asks_release) held <= 0;
        if (resets_warm) cause <= bites ? `RC_RESET_CAUSE_WATCHDOG : `RC_RESET_CAUSE_WARM_REQUEST;
        if (rst || asks_cold) begin
            cause <= `RC_RESET_CAUSE_COLD;
            held <= 1;
        end
        if (rst) {irq, bite, warm_reset, cold_reset, released, engine_reset} <= 0;
    end

    always @(posedge clk) begin
        if (barks) bark_armed <= 0;
        if (bites) bite_armed <= 0;
        if (writes) begin
            case (write_offset)
                `RC_RESET_CONTROLLER_BARK_CYCLES: begin
                    bark_cycles <= write_data;
                    if (write_data == 0) bark_armed <= 0;
                end
                `RC_RESET_CONTROLLER_BITE_CYCLES: begin
                    bite_cycles <= write_data;
                    if (write_data == 0) bite_armed <= 0;
                end
                `RC_RESET_CONTROLLER_FEED: begin
                    bark_armed <= bark_cycles != 0;
                    bite_armed <= bite_cycles != 0;
                    bark_deadline <= time_cycles + {32'b0, bark_cycles};
                    bite_deadline <= time_cycles + {32'b0, bite_cycles};
                end
                default: ;
            endcase
        end
        if (rst || asks_cold || resets_warm) begin
            {bark_cycles, bark_deadline, bark_armed} <= 0;
            {bite_cycles, bite_deadline, bite_armed} <= 0;
        end
    end
endmodule

`default_nettype wire
