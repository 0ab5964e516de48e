// One data mover channel: the twin of model.py. Ports follow AMBA AXI4 and AXI4-Lite.
//
// A job goes: fetch the record, check its fields, ask the check port about the source (a copy
// only) and then the destination, move the rows, and wait for the last write response. A failure
// before the move ends it in ERROR with nothing written.
module data_mover #(
    // The longest burst. A stopped job has at most BURST_BEATS + 12 beats left on each channel,
    // which with the memory's latency must fit in the 64 cycles that ABORT is allowed.
    parameter BURST_BEATS = 32
) (
    input wire clk,
    // Synchronous. It is both the cold reset and this engine's bit of ENGINE_RESET; a warm reset
    // must not assert it. It drops bursts half done, so whatever serves m_axi and the check port
    // must be reset with it. One cycle is enough.
    input wire rst,

    // The `engine` registers. Any other offset answers SLVERR. The response to a START that is
    // taken waits until the record is fetched, so firmware may reuse the record at once: the
    // fetch must be served even when the rest of the bus is stalled.
    input  wire [ 7:0] s_axil_awaddr,
    input  wire        s_axil_awvalid,
    output wire        s_axil_awready,
    input  wire [31:0] s_axil_wdata,
    input  wire [ 3:0] s_axil_wstrb,
    input  wire        s_axil_wvalid,
    output wire        s_axil_wready,
    output wire [ 1:0] s_axil_bresp,
    output wire        s_axil_bvalid,
    input  wire        s_axil_bready,
    input  wire [ 7:0] s_axil_araddr,
    input  wire        s_axil_arvalid,
    output wire        s_axil_arready,
    output wire [31:0] s_axil_rdata,
    output wire [ 1:0] s_axil_rresp,
    output wire        s_axil_rvalid,
    input  wire        s_axil_rready,

    // High for one cycle, the first in which `state` is DONE or ERROR.
    output reg        irq,
    // The STATE register: an EngineState.
    output reg  [2:0] state,
    // High while `state` is BUSY or `irq` is high. While it is low and no register access is
    // open, clocks change nothing. Nor do they after 16 cycles of waiting on a stalled bus.
    output wire       busy,

    // Asks whether a side's whole span is in reach. The question stands until a cycle with
    // check_ready, which may be its first or be tied high, and in which check_ok is the answer.
    output wire               check_valid,
    input  wire               check_ready,
    input  wire               check_ok,
    output wire               check_write,    // 0 for the source, 1 for the destination.
    output wire               check_space,    // An AddressSpace.
    output wire        [ 7:0] check_context,
    output wire signed [63:0] check_address,  // The lowest byte. Strides can take it below 0,
    output wire        [63:0] check_bytes,    // and the end past 4 GiB: refuse such a span.

    // Memory. Bursts are INCR, of 8-byte beats, with ID 0, and never cross 4 KiB or a row's end.
    // AxADDR is the first byte wanted, so it may be unaligned. AxUSER holds:
    //   [7:0]    the job's context_id, or 0 for the record
    //   [8]      the AddressSpace, or BUS for the record
    //   [9]      1 if this is the fetch of the record (64 bytes, in one burst or two)
    //   [12:10]  how many bytes at the top of the last beat are not wanted
    // So a burst is about the bytes from AxADDR up to, but not including,
    // (AxADDR & ~7) + 8 * (AxLEN + 1) - AxUSER[12:10]. Other lanes of RDATA are ignored.
    //
    // Up to 4 bursts are open in each direction. Data is not buffered, so RREADY waits on WREADY:
    // the slave must serve reads and writes independently. A burst's W beats never come before
    // its AWVALID, but may come before its AWREADY. BREADY is always high.
    //
    // An error response or ABORT stops the job: no new burst starts, open ones are drained, and
    // W beats not yet offered have no strobes. Only then does STATE change, so a stalled bus keeps
    // the engine BUSY. ABORT wins over an error. PROGRESS counts the job's W beats.
    output wire        m_axi_awid,
    output wire [31:0] m_axi_awaddr,
    output wire [ 7:0] m_axi_awlen,
    output wire [ 2:0] m_axi_awsize,
    output wire [ 1:0] m_axi_awburst,
    output wire [12:0] m_axi_awuser,
    output wire        m_axi_awvalid,
    input  wire        m_axi_awready,
    output wire [63:0] m_axi_wdata,
    output wire [ 7:0] m_axi_wstrb,
    output wire        m_axi_wlast,
    output wire        m_axi_wvalid,
    input  wire        m_axi_wready,
    input  wire        m_axi_bid,
    input  wire [ 1:0] m_axi_bresp,
    input  wire        m_axi_bvalid,
    output wire        m_axi_bready,
    output wire        m_axi_arid,
    output wire [31:0] m_axi_araddr,
    output wire [ 7:0] m_axi_arlen,
    output wire [ 2:0] m_axi_arsize,
    output wire [ 1:0] m_axi_arburst,
    output wire [12:0] m_axi_aruser,
    output wire        m_axi_arvalid,
    input  wire        m_axi_arready,
    input  wire        m_axi_rid,
    input  wire [63:0] m_axi_rdata,
    input  wire [ 1:0] m_axi_rresp,
    input  wire        m_axi_rlast,
    input  wire        m_axi_rvalid,
    output wire        m_axi_rready
);
endmodule
