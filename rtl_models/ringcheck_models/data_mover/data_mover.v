// One data mover channel: the twin of model.py. Ports follow AMBA AXI4 and AXI4-Lite.
//
// A job goes: fetch the record, check its fields, ask the check port about the source (a copy
// only) and then the destination, move the rows, and wait for the last write response. A failure
// before the move ends it in ERROR with nothing written.
`default_nettype none
`include "ringcheck_constants.vh"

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
    // open, clocks change nothing. Nor do they after 16 cycles on a stalled, silent bus.
    output wire       busy,

    // A pulse from a bus that is slow but not hung. It counts in PROGRESS, which would otherwise
    // stand still between the few beats of a short job. Tie it low if the bus is never that slow.
    input wire bus_alive,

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
    // the engine BUSY. ABORT wins over an error. PROGRESS counts the job's cycles that have a
    // W beat or bus_alive.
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
    localparam [1:0] REST = 0, FETCH = 1, CHECK = 2, MOVE = 3;
    localparam [2:0] EIGHT_BYTE_BEATS = 3;
    localparam [1:0] INCR = 1;

    reg [1:0] phase;
    reg failed, aborted;
    reg [31:0] progress;
    reg [8*`RC_SIZEOF_DMA_JOB-1:0] job;
    reg [3:0] record_beats;

    wire fetching = phase == FETCH;
    wire stop = failed || aborted;
    assign busy = phase != REST || irq;

    // Registers

    wire write_valid, unused_read_valid, unused_access_open;
    wire [7:0] write_offset, read_offset;
    wire [31:0] write_data;

    function is_register(input [7:0] offset);
        is_register = offset == `RC_ENGINE_START || offset == `RC_ENGINE_STATE
            || offset == `RC_ENGINE_PROGRESS || offset == `RC_ENGINE_ABORT;
    endfunction

    // A START that is taken stays on offer through the fetch. It is then answered, and ignored
    // like any other that finds the engine busy.
    wire starts = write_valid && write_offset == `RC_ENGINE_START && phase == REST;
    wire aborts = write_valid && write_offset == `RC_ENGINE_ABORT;
    wire record_is_aligned = write_data[1:0] == 0;

    axil_registers #(.ADDRESS_BITS(8)) registers (
        .clk(clk), .rst(rst),
        .s_axil_awaddr(s_axil_awaddr), .s_axil_awvalid(s_axil_awvalid),
        .s_axil_awready(s_axil_awready),
        .s_axil_wdata(s_axil_wdata), .s_axil_wstrb(s_axil_wstrb),
        .s_axil_wvalid(s_axil_wvalid), .s_axil_wready(s_axil_wready),
        .s_axil_bresp(s_axil_bresp), .s_axil_bvalid(s_axil_bvalid), .s_axil_bready(s_axil_bready),
        .s_axil_araddr(s_axil_araddr), .s_axil_arvalid(s_axil_arvalid),
        .s_axil_arready(s_axil_arready),
        .s_axil_rdata(s_axil_rdata), .s_axil_rresp(s_axil_rresp),
        .s_axil_rvalid(s_axil_rvalid), .s_axil_rready(s_axil_rready),
        .write_valid(write_valid), .write_offset(write_offset), .write_data(write_data),
        .write_ready(!starts && !fetching), .write_error(!is_register(write_offset)),
        .read_valid(unused_read_valid), .read_offset(read_offset), .read_ready(1'b1),
        .read_data(read_offset == `RC_ENGINE_STATE ? {29'd0, state}
            : read_offset == `RC_ENGINE_PROGRESS ? progress : 32'd0),
        .read_error(!is_register(read_offset)),
        .busy(unused_access_open)
    );

    // The job

    wire [7:0] operation = job[`RC_DMA_JOB_OPERATION_BITS];
    wire [7:0] source_space = job[`RC_DMA_JOB_SOURCE_SPACE_BITS];
    wire [31:0] source_address = job[`RC_DMA_JOB_SOURCE_ADDRESS_BITS];
    wire [31:0] source_row_stride = job[`RC_DMA_JOB_SOURCE_ROW_STRIDE_BITS];
    wire [31:0] source_plane_stride = job[`RC_DMA_JOB_SOURCE_PLANE_STRIDE_BITS];
    wire [7:0] destination_space = job[`RC_DMA_JOB_DESTINATION_SPACE_BITS];
    wire [31:0] destination_address = job[`RC_DMA_JOB_DESTINATION_ADDRESS_BITS];
    wire [31:0] destination_row_stride = job[`RC_DMA_JOB_DESTINATION_ROW_STRIDE_BITS];
    wire [31:0] destination_plane_stride = job[`RC_DMA_JOB_DESTINATION_PLANE_STRIDE_BITS];
    wire [31:0] row_bytes = job[`RC_DMA_JOB_ROW_BYTES_BITS];
    wire [15:0] rows = job[`RC_DMA_JOB_ROWS_BITS];
    wire [15:0] planes = job[`RC_DMA_JOB_PLANES_BITS];
    wire fills = operation == `RC_DMA_OPERATION_FILL;
    // This channel decodes no streams, so their two fields count as reserved.
    wire reserved_set = |{
        job[`RC_DMA_JOB_RESERVED0_BITS], job[`RC_DMA_JOB_ENCODED_BYTES_BITS],
        job[`RC_DMA_JOB_KEY_SLOT_BITS], job[`RC_DMA_JOB_RESERVED3_BITS],
        job[`RC_DMA_JOB_RESERVED4_BITS]
    };

    // These name the command for monitors, and mean nothing to the engine.
    wire unused_tags = &{
        job[`RC_DMA_JOB_QUEUE_BITS], job[`RC_DMA_JOB_SEQUENCE_BITS],
        job[`RC_DMA_JOB_CORRELATION_ID_BITS]
    };

    wire check_passes, check_fails;
    wire [7:0] checked_space = check_write ? destination_space : source_space;
    assign check_space = checked_space[0];
    assign check_context = job[`RC_DMA_JOB_CONTEXT_ID_BITS];

    data_mover_checker job_checker (
        .clk(clk), .rst(rst),
        .enable(phase == CHECK), .stop(stop), .passes(check_passes), .fails(check_fails),
        .operation(operation), .reserved_set(reserved_set),
        .planes(planes), .rows(rows), .row_bytes(row_bytes),
        .space(checked_space),
        .address(check_write ? destination_address : source_address),
        .row_stride(check_write ? destination_row_stride : source_row_stride),
        .plane_stride(check_write ? destination_plane_stride : source_plane_stride),
        .check_valid(check_valid), .check_ready(check_ready), .check_ok(check_ok),
        .check_write(check_write), .check_address(check_address), .check_bytes(check_bytes)
    );

    // The bus. The record is read as a transfer of one row.

    wire reads_idle, source_open, source_last, aligner_ready;
    wire writes_idle, destination_open, destination_last, aligner_emits;
    wire [2:0] source_lane, destination_lane;
    wire for_record = phase == REST || fetching;
    wire read_beat = m_axi_rvalid && m_axi_rready;
    wire read_failed = m_axi_rresp[1];
    wire bus_fails = read_beat && read_failed || m_axi_bvalid && m_axi_bresp[1];
    // There is one ID, beats are counted, and both error responses have their high bit set.
    wire unused_answers = &{m_axi_rid, m_axi_bid, m_axi_rlast, m_axi_rresp[0], m_axi_bresp[0]};

    assign {m_axi_arid, m_axi_arsize, m_axi_arburst} = {1'b0, EIGHT_BYTE_BEATS, INCR};
    assign {m_axi_awid, m_axi_awsize, m_axi_awburst} = {1'b0, EIGHT_BYTE_BEATS, INCR};
    assign m_axi_aruser[9:0] = for_record ? 10'h200 : {1'b0, source_space[0], check_context};
    assign m_axi_awuser[9:0] = {1'b0, destination_space[0], check_context};
    assign m_axi_rready = fetching || aligner_ready;
    assign m_axi_bready = 1;

    data_mover_bursts #(.BURST_BEATS(BURST_BEATS)) reads (
        .clk(clk), .rst(rst),
        .start(starts && record_is_aligned || check_passes && !fills), .stop(stop),
        .first_address(for_record ? write_data : source_address),
        .planes(for_record ? 16'd1 : planes), .rows(for_record ? 16'd1 : rows),
        .row_bytes(for_record ? 25'd`RC_SIZEOF_DMA_JOB : row_bytes[24:0]),
        .row_stride(source_row_stride), .plane_stride(source_plane_stride), .idle(reads_idle),
        .burst_address(m_axi_araddr), .burst_len(m_axi_arlen),
        .burst_spare_bytes(m_axi_aruser[12:10]),
        .burst_valid(m_axi_arvalid), .burst_ready(m_axi_arready),
        .head_valid(source_open), .head_lane(source_lane), .head_last(source_last),
        .beat_passes(read_beat), .burst_closes(read_beat && source_last)
    );

    data_mover_bursts #(.BURST_BEATS(BURST_BEATS)) writes (
        .clk(clk), .rst(rst),
        .start(check_passes), .stop(stop),
        .first_address(destination_address), .planes(planes), .rows(rows),
        .row_bytes(row_bytes[24:0]),
        .row_stride(destination_row_stride), .plane_stride(destination_plane_stride),
        .idle(writes_idle),
        .burst_address(m_axi_awaddr), .burst_len(m_axi_awlen),
        .burst_spare_bytes(m_axi_awuser[12:10]),
        .burst_valid(m_axi_awvalid), .burst_ready(m_axi_awready),
        .head_valid(destination_open), .head_lane(destination_lane), .head_last(destination_last),
        .beat_passes(aligner_emits), .burst_closes(m_axi_bvalid)
    );

    data_mover_aligner aligner (
        .clk(clk), .rst(rst),
        .stop(stop), .fills(fills), .pattern(job[`RC_DMA_JOB_PATTERN_BITS]),
        .row_bytes(row_bytes[24:0]),
        .source_open(source_open), .source_lane(source_lane),
        .destination_open(destination_open), .destination_lane(destination_lane),
        .destination_last(destination_last), .emits(aligner_emits),
        .read_data(m_axi_rdata), .read_failed(read_failed),
        .read_valid(m_axi_rvalid), .read_ready(aligner_ready),
        .write_data(m_axi_wdata), .write_strobes(m_axi_wstrb), .write_last(m_axi_wlast),
        .write_valid(m_axi_wvalid), .write_ready(m_axi_wready)
    );

    // The life of a job

    wire write_beat = m_axi_wvalid && m_axi_wready;
    wire drained = reads_idle && writes_idle;

    always @(posedge clk) begin
        if (rst) begin
            phase <= REST;
            state <= `RC_ENGINE_STATE_IDLE;
            {irq, failed, aborted, progress, job} <= 0;
        end else begin
            case (phase)
                MOVE: begin
                    if (write_beat || bus_alive) progress <= progress + 1;
                    if (bus_fails) failed <= 1;
                    if (aborts) aborted <= 1;
                    if (drained) begin
                        phase <= REST;
                        {failed, aborted} <= 0;
                        if (aborted || aborts) state <= `RC_ENGINE_STATE_ABORTED;
                        else begin
                            state <= failed ? `RC_ENGINE_STATE_ERROR : `RC_ENGINE_STATE_DONE;
                            irq <= 1;
                        end
                    end
                end
                REST: begin
                    irq <= 0;
                    if (starts) begin
                        // A job that has failed goes through MOVE with nothing to drain.
                        phase <= record_is_aligned ? FETCH : MOVE;
                        failed <= !record_is_aligned;
                        state <= `RC_ENGINE_STATE_BUSY;
                        {progress, record_beats} <= 0;
                    end
                end
                FETCH: begin
                    if (bus_fails) failed <= 1;
                    else if (read_beat) begin
                        // A record that starts in the middle of a beat has half of a ninth.
                        job <= record_beats == 8 ? {m_axi_rdata[31:0], job[511:32]}
                            : {m_axi_rdata, job[511:64]};
                        record_beats <= record_beats + 1;
                    end
                    if (reads_idle) phase <= CHECK;
                end
                CHECK: begin
                    if (aborts) aborted <= 1;
                    if (check_fails) failed <= 1;
                    if (check_passes || check_fails) phase <= MOVE;
                end
            endcase
        end
    end
endmodule

`default_nettype wire
