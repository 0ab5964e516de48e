// A CRC-32 unit that takes a byte at a time, and works through it a bit each clock.
//
//   0x0 DATA    Write a byte to add it to the sum.
//   0x4 SUM     The CRC of the bytes so far.
//   0x8 STATUS  Bit 0 is the interrupt: a byte is finished. Write 1 to clear it.
module crc_unit #(
    parameter [31:0] POLYNOMIAL = 32'hEDB88320
) (
    input  wire        clk,
    input  wire        rst,
    input  wire [11:0] s_axil_awaddr,
    input  wire        s_axil_awvalid,
    output wire        s_axil_awready,
    input  wire [31:0] s_axil_wdata,
    input  wire [3:0]  s_axil_wstrb,
    input  wire        s_axil_wvalid,
    output wire        s_axil_wready,
    output reg  [1:0]  s_axil_bresp,
    output reg         s_axil_bvalid,
    input  wire        s_axil_bready,
    input  wire [11:0] s_axil_araddr,
    input  wire        s_axil_arvalid,
    output wire        s_axil_arready,
    output reg  [31:0] s_axil_rdata,
    output reg  [1:0]  s_axil_rresp,
    output reg         s_axil_rvalid,
    input  wire        s_axil_rready,
    output reg         irq,
    output wire        working
);
    localparam DATA = 0, SUM = 4, STATUS = 8;
    localparam [1:0] OKAY = 0, SLVERR = 2;

    reg [31:0] remainder;
    reg [3:0] bits_left;

    assign working = bits_left != 0;

    // A write waits for the byte before it.
    wire writes = s_axil_awvalid && s_axil_wvalid && !s_axil_bvalid && !working;
    wire reads = s_axil_arvalid && !s_axil_rvalid;
    assign {s_axil_awready, s_axil_wready, s_axil_arready} = {writes, writes, reads};

    always @(posedge clk) begin
        if (working) begin
            remainder <= remainder >> 1 ^ (remainder[0] ? POLYNOMIAL : 0);
            bits_left <= bits_left - 1;
            if (bits_left == 1) irq <= 1;
        end
        if (s_axil_bready) s_axil_bvalid <= 0;
        if (writes) begin
            s_axil_bvalid <= 1;
            s_axil_bresp <= s_axil_awaddr <= STATUS ? OKAY : SLVERR;
            if (s_axil_awaddr == DATA && s_axil_wstrb[0]) begin
                remainder[7:0] <= remainder[7:0] ^ s_axil_wdata[7:0];
                bits_left <= 8;
            end
            if (s_axil_awaddr == STATUS && s_axil_wstrb[0] && s_axil_wdata[0]) irq <= 0;
        end
        if (s_axil_rready) s_axil_rvalid <= 0;
        if (reads) begin
            s_axil_rvalid <= 1;
            s_axil_rresp <= s_axil_araddr <= STATUS ? OKAY : SLVERR;
            s_axil_rdata <= s_axil_araddr == SUM ? ~remainder : {31'd0, irq};
        end
        if (rst) begin
            remainder <= ~32'd0;
            {bits_left, irq, s_axil_bvalid, s_axil_rvalid} <= 0;
        end
    end
endmodule
