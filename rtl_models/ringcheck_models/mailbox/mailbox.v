// The registers through which the host and the controller call each other. The twin of model.py.
//
// A pulse is high for one clock. One that a write causes rises with that write's s_axil_bvalid.
// The model's doorbell events are the bus accesses themselves, so they have no ports.
`include "ringcheck_constants.vh"
`default_nettype none

module mailbox (
    input  wire        clk,
    // Power-on, synchronous: every register is zero, HOST_INTERRUPT included.
    input  wire        rst,
    // The chip's cold reset, for a clock or more: HOST_INTERRUPT is 1 and the rest are zero. An
    // access under way waits for its end. A warm reset leaves the mailbox alone, and has no port.
    input  wire        cold_reset,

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

    // Pulses: line n for a write to SUBMITTED[n] or CONSUMED[n], the last for one to REQUEST.
    output reg  [`RC_REQUEST_LINE:0] irq,
    // A level: HOST_INTERRUPT is not zero.
    output wire        host_interrupt,
    // A pulse for each write to HOST_INTERRUPT that is not zero, even if the level was high.
    output reg         host_interrupted,
    // While this is low and the inputs rest, clocks change nothing.
    output wire        busy
);
    localparam QUEUES = `RC_MAILBOX_SUBMITTED_COUNT;
    localparam QUEUE_BITS = $clog2(QUEUES);
    localparam [7:0] QUEUE_MASK = 4 * (QUEUES - 1);

    wire        write_valid, unused_read_valid, bus_busy;
    wire [7:0]  write_offset, read_offset;
    wire [31:0] write_data;
    reg  [31:0] read_data;

    reg [31:0] image_address, control_address, boot_epoch, host_interrupt_value;
    reg [31:0] submitted [0:QUEUES-1];
    reg [31:0] consumed [0:QUEUES-1];
    integer queue;

    wire [QUEUE_BITS-1:0] write_queue = write_offset[2 +: QUEUE_BITS];
    wire [QUEUE_BITS-1:0] read_queue = read_offset[2 +: QUEUE_BITS];
    wire [`RC_REQUEST_LINE:0] write_queue_line = 1 << write_queue;
    wire [31:0] read_submitted = submitted[read_queue];
    wire [31:0] read_consumed = consumed[read_queue];

    // The offset of a register, with every doorbell of an array counted as the first.
    function [7:0] register_at(input [7:0] offset);
        case (offset & ~QUEUE_MASK)
            `RC_MAILBOX_SUBMITTED, `RC_MAILBOX_CONSUMED: register_at = offset & ~QUEUE_MASK;
            default: register_at = offset;
        endcase
    endfunction

    function is_register(input [7:0] offset);
        case (register_at(offset))
            `RC_MAILBOX_IMAGE_ADDRESS, `RC_MAILBOX_CONTROL_ADDRESS, `RC_MAILBOX_BOOT_EPOCH,
            `RC_MAILBOX_REQUEST, `RC_MAILBOX_HOST_INTERRUPT,
            `RC_MAILBOX_SUBMITTED, `RC_MAILBOX_CONSUMED: is_register = 1;
            default: is_register = 0;
        endcase
    endfunction

    axil_registers registers (
        .*,
        .write_ready(!cold_reset),
        .write_error(!is_register(write_offset)),
        .read_valid(unused_read_valid),
        .read_ready(!cold_reset),
        .read_error(!is_register(read_offset)),
        .busy(bus_busy)
    );

    assign host_interrupt = host_interrupt_value != 0;
    // A pulse never outlasts its write's response.
    assign busy = bus_busy;

    always @* begin
        case (register_at(read_offset))
            `RC_MAILBOX_IMAGE_ADDRESS: read_data = image_address;
            `RC_MAILBOX_CONTROL_ADDRESS: read_data = control_address;
            `RC_MAILBOX_BOOT_EPOCH: read_data = boot_epoch;
            `RC_MAILBOX_HOST_INTERRUPT: read_data = host_interrupt_value;
            `RC_MAILBOX_SUBMITTED: read_data = read_submitted;
            `RC_MAILBOX_CONSUMED: read_data = read_consumed;
            default: read_data = 0;
        endcase
    end

    always @(posedge clk) begin
        irq <= 0;
        host_interrupted <= 0;
        if (rst || cold_reset) begin
            image_address <= 0;
            control_address <= 0;
            boot_epoch <= 0;
            host_interrupt_value <= rst ? 0 : 1;
            for (queue = 0; queue < QUEUES; queue = queue + 1) begin
                submitted[queue] <= 0;
                consumed[queue] <= 0;
            end
        end else if (write_valid) begin
            case (register_at(write_offset))
                `RC_MAILBOX_IMAGE_ADDRESS: image_address <= write_data;
                `RC_MAILBOX_CONTROL_ADDRESS: control_address <= write_data;
                `RC_MAILBOX_BOOT_EPOCH: boot_epoch <= write_data;
                `RC_MAILBOX_REQUEST: irq[`RC_REQUEST_LINE] <= 1;
                `RC_MAILBOX_HOST_INTERRUPT: begin
                    host_interrupt_value <= write_data;
                    host_interrupted <= write_data != 0;
                end
                `RC_MAILBOX_SUBMITTED: begin
                    submitted[write_queue] <= write_data;
                    irq <= write_queue_line;
                end
                `RC_MAILBOX_CONSUMED: begin
                    consumed[write_queue] <= write_data;
                    irq <= write_queue_line;
                end
                default: ;
            endcase
        end
    end
endmodule

`default_nettype wire
