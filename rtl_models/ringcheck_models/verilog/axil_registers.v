// An AXI4-Lite slave for a block of 32-bit registers. It takes one write and one read at a time.
//
// The block sees each access as a valid/ready handshake. Offset and data stand still while valid
// is high. The access happens at the clock edge at which valid and ready are both high: error and
// read_data are sampled there, and the response is on the bus after it. So a block holds a
// response back by keeping ready low, and one that never waits ties ready high.
//
// An unaligned access, or a write without all four strobes, gets SLVERR and never reaches the block.
`default_nettype none

module axil_registers #(
    parameter ADDRESS_BITS = 8
) (
    input  wire                    clk,
    input  wire                    rst,            // Synchronous. Drops any access under way.

    input  wire [ADDRESS_BITS-1:0] s_axil_awaddr,
    input  wire                    s_axil_awvalid,
    output wire                    s_axil_awready,
    input  wire [31:0]             s_axil_wdata,
    input  wire [3:0]              s_axil_wstrb,
    input  wire                    s_axil_wvalid,
    output wire                    s_axil_wready,
    output reg  [1:0]              s_axil_bresp,
    output reg                     s_axil_bvalid,
    input  wire                    s_axil_bready,
    input  wire [ADDRESS_BITS-1:0] s_axil_araddr,
    input  wire                    s_axil_arvalid,
    output wire                    s_axil_arready,
    output reg  [31:0]             s_axil_rdata,   // Zero with SLVERR.
    output reg  [1:0]              s_axil_rresp,
    output reg                     s_axil_rvalid,
    input  wire                    s_axil_rready,

    output wire                    write_valid,
    output reg  [ADDRESS_BITS-1:0] write_offset,   // In bytes.
    output reg  [31:0]             write_data,
    input  wire                    write_ready,
    input  wire                    write_error,    // Answer SLVERR.

    output wire                    read_valid,
    output reg  [ADDRESS_BITS-1:0] read_offset,    // In bytes.
    input  wire                    read_ready,
    input  wire [31:0]             read_data,
    input  wire                    read_error,     // Answer SLVERR.

    output wire                    busy            // An access is taken and not yet answered.
);
    localparam [1:0] OKAY = 2'b00, SLVERR = 2'b10;

    reg has_write_offset, has_write_data, has_all_strobes, has_read_offset;

    wire write_waits = has_write_offset && has_write_data && !s_axil_bvalid;
    wire write_is_whole = has_all_strobes && write_offset[1:0] == 0;
    wire read_waits = has_read_offset && !s_axil_rvalid;
    wire read_is_whole = read_offset[1:0] == 0;
    wire read_succeeds = read_is_whole && !read_error;
    // A clock enable. It changes no behaviour, and spares a simulator most of an idle clock's work.
    wire is_awake = rst || busy || s_axil_awvalid || s_axil_wvalid || s_axil_arvalid;

    assign s_axil_awready = !has_write_offset;
    assign s_axil_wready = !has_write_data;
    assign s_axil_arready = !has_read_offset;
    assign write_valid = write_waits && write_is_whole;
    assign read_valid = read_waits && read_is_whole;
    assign busy = has_write_offset || has_write_data || s_axil_bvalid
        || has_read_offset || s_axil_rvalid;

    always @(posedge clk) if (is_awake) begin
        if (s_axil_awvalid && s_axil_awready) begin
            has_write_offset <= 1;
            write_offset <= s_axil_awaddr;
        end
        if (s_axil_wvalid && s_axil_wready) begin
            has_write_data <= 1;
            has_all_strobes <= &s_axil_wstrb;
            write_data <= s_axil_wdata;
        end
        if (s_axil_bready) s_axil_bvalid <= 0;
        if (write_waits && (write_ready || !write_is_whole)) begin
            has_write_offset <= 0;
            has_write_data <= 0;
            s_axil_bvalid <= 1;
            s_axil_bresp <= write_is_whole && !write_error ? OKAY : SLVERR;
        end
        if (rst) begin
            has_write_offset <= 0;
            has_write_data <= 0;
            has_all_strobes <= 0;
            write_offset <= 0;
            write_data <= 0;
            s_axil_bvalid <= 0;
            s_axil_bresp <= OKAY;
        end
    end

    always @(posedge clk) if (is_awake) begin
        if (s_axil_arvalid && s_axil_arready) begin
            has_read_offset <= 1;
            read_offset <= s_axil_araddr;
        end
        if (s_axil_rready) s_axil_rvalid <= 0;
        if (read_waits && (read_ready || !read_is_whole)) begin
            has_read_offset <= 0;
            s_axil_rvalid <= 1;
            s_axil_rdata <= read_succeeds ? read_data : 0;
            s_axil_rresp <= read_succeeds ? OKAY : SLVERR;
        end
        if (rst) begin
            has_read_offset <= 0;
            read_offset <= 0;
            s_axil_rvalid <= 0;
            s_axil_rdata <= 0;
            s_axil_rresp <= OKAY;
        end
    end
endmodule

`default_nettype wire
