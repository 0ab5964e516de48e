// Checks a job before any of it moves: its fields, its size, and then the span of each side.
// The six products that this takes share one multiplier.
`default_nettype none
`include "ringcheck_constants.vh"

module data_mover_checker (
    input wire clk,
    input wire rst,

    input  wire        enable,  // High until `passes` or `fails`.
    input  wire        stop,    // Fail, as soon as no question stands on the check port.
    output wire        passes,
    output wire        fails,

    input wire [ 7:0] operation,
    input wire        reserved_set,
    input wire [15:0] planes,
    input wire [15:0] rows,
    input wire [31:0] row_bytes,
    // Of the destination if check_write is high, and otherwise of the source.
    input wire [ 7:0] space,
    input wire [31:0] address,
    input wire [31:0] row_stride,
    input wire [31:0] plane_stride,

    output wire               check_valid,
    input  wire               check_ready,
    input  wire               check_ok,
    output reg                check_write,
    output reg  signed [63:0] check_address,
    output reg         [63:0] check_bytes
);
    localparam [2:0]
        PLANE_SIZE = 0,
        TOTAL_SIZE = 1,
        FIELDS = 2,
        ROW_REACH = 3,  // This step and the next two run once for each side.
        PLANE_REACH = 4,
        ASK = 5;

    reg [2:0] step;
    reg [63:0] size_bytes;

    wire too_big = size_bytes > `RC_MAX_TRANSFER_BYTES;
    wire fills = operation == `RC_DMA_OPERATION_FILL;
    wire fields_bad = !fills && operation != `RC_DMA_OPERATION_COPY || reserved_set
        || size_bytes == 0 || too_big;
    wire side_is_used = check_write || !fills;
    wire space_is_known = space == `RC_ADDRESS_SPACE_BUS || space == `RC_ADDRESS_SPACE_IOMMU;

    reg [15:0] count;
    reg [31:0] length;
    reg backwards;
    always @* begin
        case (step)
            PLANE_SIZE: {count, backwards, length} = {rows, 1'b0, row_bytes};
            TOTAL_SIZE: {count, backwards, length} = {planes, 1'b0, size_bytes[31:0]};
            ROW_REACH: {count, backwards, length} = {rows - 16'd1, row_stride[31], row_stride};
            default: {count, backwards, length} = {planes - 16'd1, plane_stride[31], plane_stride};
        endcase
    end
    wire [31:0] magnitude = backwards ? -length : length;
    wire [63:0] product = {48'd0, count} * {32'd0, magnitude};
    wire [63:0] reach_below = backwards ? product : 64'd0;

    assign check_valid = step == ASK && side_is_used && space_is_known;
    wire waits = check_valid && !check_ready;
    wire side_refused = step == ASK && side_is_used && !(space_is_known && check_ok);
    assign fails = enable && !waits && (stop || step == FIELDS && fields_bad || side_refused);
    assign passes = step == ASK && check_write && !waits && !fails;

    always @(posedge clk) begin
        if (rst) begin
            step <= PLANE_SIZE;
            {check_write, check_address, check_bytes} <= 0;
        end else if (enable && !waits) begin
            step <= step + 1;
            case (step)
                PLANE_SIZE: size_bytes <= product;
                // A plane that is too big already may not fit the multiplier.
                TOTAL_SIZE: if (!too_big) size_bytes <= product;
                ROW_REACH: begin
                    check_address <= {32'd0, address} - reach_below;
                    check_bytes <= {32'd0, row_bytes} + product;
                end
                PLANE_REACH: begin
                    check_address <= check_address - reach_below;
                    check_bytes <= check_bytes + product;
                end
                ASK: {step, check_write} <= {ROW_REACH, 1'b1};
                default: ;
            endcase
            if (passes || fails) {step, check_write} <= {PLANE_SIZE, 1'b0};
        end
    end
endmodule

`default_nettype wire
