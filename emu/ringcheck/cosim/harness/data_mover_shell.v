// A data mover channel, and the memory port that serves it a whole burst at a time.
// `level` stalls the bus, and `pulse` is the sign of life that a slow bus gives.
`include "ringcheck_constants.vh"

module ringcheck_data_mover_shell;
    // Longer than the twin's set-up and the 16 cycles in which it comes to rest.
    localparam SETTLE_CLOCKS = 64;

    wire irq, busy;
    wire [2:0] state;
    reg [6:0] stalled_clocks = 0;
    // The write beats since the latest register write that found the twin idle.
    wire [31:0] tally;

    wire [3:0] outputs = {irq, state};
    wire is_active = busy && stalled_clocks != SETTLE_CLOCKS, is_due = 0;
    `include "ringcheck_shell.vh"

    wire check_valid, check_write, check_space;
    wire [7:0] check_context;
    wire signed [63:0] check_address;
    wire [63:0] check_bytes;
    reg check_ready, check_ok;

    wire m_axi_awid, m_axi_awvalid, m_axi_wlast, m_axi_wvalid, m_axi_bready;
    wire m_axi_arid, m_axi_arvalid, m_axi_rready;
    wire [31:0] m_axi_awaddr, m_axi_araddr;
    wire [7:0] m_axi_awlen, m_axi_arlen, m_axi_wstrb;
    wire [2:0] m_axi_awsize, m_axi_arsize;
    wire [1:0] m_axi_awburst, m_axi_arburst;
    wire [12:0] m_axi_awuser, m_axi_aruser;
    wire [63:0] m_axi_wdata;
    wire m_axi_bid = 0, m_axi_rid = 0;
    reg m_axi_bvalid, m_axi_rvalid, m_axi_rlast;
    reg [1:0] m_axi_bresp = 0, m_axi_rresp = 0;
    reg [63:0] m_axi_rdata = 0;

    // Two rings of open bursts. Each holds three, and the twin may offer more.
    reg [1:0] read_head, read_tail, write_head, write_tail;
    reg [7:0] read_beat, write_beat, answer;
    reg [63:0] read_words[0:1023];
    reg [7:0] read_lengths[0:3];
    reg [1:0] read_responses[0:3];
    reg [52:0] write_bursts[0:3];
    reg [71:0] write_beats[0:255];
    reg [31:0] landed_beats = 0;
    integer got, beat;

    assign tally = landed_beats + write_beat;

    wire m_axi_arready = !level && read_tail + 2'd1 != read_head;
    wire m_axi_awready = !level && write_tail + 2'd1 != write_head;
    wire m_axi_wready = !level && write_head != write_tail && (m_axi_bready || !m_axi_bvalid);

    data_mover twin (
        .*,
        .bus_alive(pulse), .s_axil_awaddr(s_axil_awaddr[7:0]), .s_axil_araddr(s_axil_araddr[7:0])
    );

    task hear_answer;
        begin
            $fflush(ringcheck.replies);
            if ($fread(answer, ringcheck.commands) != 1) $finish(0);
        end
    endtask

    task fetch_burst;
        begin
            $fwrite(ringcheck.replies, "r %0d %h %h %h\n",
                $time, m_axi_araddr, m_axi_arlen, m_axi_aruser);
            hear_answer;
            got = $fread(read_words, ringcheck.commands, {read_tail, 8'd0}, m_axi_arlen + 1);
            read_lengths[read_tail] = m_axi_arlen;
            read_responses[read_tail] = answer[1:0];
            read_tail <= read_tail + 1;
        end
    endtask

    // The last beat goes first, so that the whole reads as one big-endian number.
    task land_burst;
        begin
            $fwrite(ringcheck.replies, "w %0d %h %h %h ", $time, write_bursts[write_head][52:21],
                write_bursts[write_head][20:13], write_bursts[write_head][12:0]);
            for (beat = write_beat; beat >= 0; beat = beat - 1)
                $fwrite(ringcheck.replies, "%h", write_beats[beat]);
            $fwrite(ringcheck.replies, "\n");
            hear_answer;
            {m_axi_bvalid, m_axi_bresp} <= {1'b1, answer[1:0]};
            write_head <= write_head + 1;
            landed_beats = landed_beats + write_beat + 1;
        end
    endtask

    task check_span;
        begin
            $fwrite(ringcheck.replies, "c %0d %h %h %h %h %h\n",
                $time, check_write, check_space, check_context, check_address, check_bytes);
            hear_answer;
            {check_ready, check_ok} <= {1'b1, answer == 0};
        end
    endtask

    always @(level) stalled_clocks = 0;
    always @(posedge s_axil_awvalid) if (state != `RC_ENGINE_STATE_BUSY) landed_beats = 0;

    // Whatever happens in few of a job's clocks. One test of it keeps the others quick.
    wire is_eventful = rst || level || check_valid || check_ready || m_axi_bvalid
        || m_axi_arvalid && m_axi_arready || m_axi_awvalid && m_axi_awready;
    wire read_advances = m_axi_rvalid ? m_axi_rready : read_head != read_tail;
    wire write_advances = m_axi_wvalid && m_axi_wready;

    always @(posedge clk) begin
        if (is_eventful && !rst) begin
            if (level && stalled_clocks != SETTLE_CLOCKS) stalled_clocks <= stalled_clocks + 1;
            if (check_ready) check_ready <= 0;
            else if (check_valid) check_span;
            if (m_axi_bready) m_axi_bvalid <= 0;
            if (m_axi_arvalid && m_axi_arready) fetch_burst;
            if (m_axi_awvalid && m_axi_awready) begin
                write_bursts[write_tail] = {m_axi_awaddr, m_axi_awlen, m_axi_awuser};
                write_tail <= write_tail + 1;
            end
        end
        if (rst) begin
            {read_head, read_tail, write_head, write_tail} <= 0;
            {m_axi_bvalid, m_axi_rvalid, m_axi_rlast, check_ready, check_ok} <= 0;
            {read_beat, write_beat} = 0;
        end else begin
            if (read_advances) begin
                if (read_head == read_tail) m_axi_rvalid <= 0;
                else begin
                    m_axi_rdata <= read_words[{read_head, read_beat}];
                    if (read_beat == 0) begin
                        {m_axi_rvalid, m_axi_rlast} <= 2'b10;
                        m_axi_rresp <= read_responses[read_head];
                    end
                    if (read_beat == read_lengths[read_head]) begin
                        m_axi_rlast <= 1;
                        read_head <= read_head + 1;
                        read_beat = 0;
                    end else read_beat = read_beat + 1;
                end
            end
            if (write_advances) begin
                write_beats[write_beat] = {m_axi_wstrb, m_axi_wdata};
                if (m_axi_wlast) begin
                    land_burst;
                    write_beat = 0;
                end else write_beat = write_beat + 1;
            end
        end
    end
endmodule
