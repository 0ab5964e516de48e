// A data mover channel, and the memory port that serves it from the machine's memories.
// `level` stalls the bus, and `pulse` is the sign of life that a slow bus gives.
module ringcheck_data_mover_shell;
    // Longer than the twin's set-up and the 16 cycles in which it comes to rest.
    localparam SETTLE_CLOCKS = 64;

    wire irq, busy;
    wire [2:0] state;
    reg [6:0] stalled_clocks = 0;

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
    reg [47:0] write_bursts[0:3];  // AWUSER and AWADDR, as _BEAT in interconnect.py starts.
    reg [21:0] read_bursts[0:3];
    reg [31:0] write_beat_bytes;
    reg [9:0] read_index, last_read_index;

    // Reads are served from four windows, so that short bursts can share one. Only the newest
    // takes more bursts, and only until the machine may have run again.
    reg [63:0] windows[0:1023];
    reg [1:0] window = 0;
    reg [28:0] window_first, window_words = 0, into_window;
    reg [9:0] window_user;
    reg [7:0] answer, window_response;
    reg [15:0] heard_words;
    integer got;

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

    task fetch_window;
        begin
            $fwrite(ringcheck.replies, " r %0d %h %h %h\n",
                $time, m_axi_araddr, m_axi_arlen, m_axi_aruser);
            hear_answer;
            got = $fread(heard_words, ringcheck.commands);
            window = window + 1;
            got = $fread(windows, ringcheck.commands, {window, 8'd0}, heard_words);
            {window_first, window_user} = {m_axi_araddr[31:3], m_axi_aruser[9:0]};
            {window_words, window_response, into_window} = {13'd0, heard_words, answer, 29'd0};
        end
    endtask

    task check_span;
        begin
            $fwrite(ringcheck.replies, " c %0d %h %h %h %h %h\n",
                $time, check_write, check_space, check_context, check_address, check_bytes);
            hear_answer;
            {check_ready, check_ok} <= {1'b1, answer == 0};
        end
    endtask

    // Each process sleeps until its channel has work, since idle ones would halve the speed.
    // It then acts at the next rising edge, if the work is still there.
    wire takes_read = m_axi_arvalid && m_axi_arready, takes_write = m_axi_awvalid && m_axi_awready;
    wire takes_beat = m_axi_wvalid && m_axi_wready;
    wire gives_beat = m_axi_rvalid ? m_axi_rready : read_head != read_tail;
    wire is_settling = level && stalled_clocks != SETTLE_CLOCKS;

    always @(level) stalled_clocks = 0;
    always wait (is_settling) @(posedge clk) if (is_settling) stalled_clocks <= stalled_clocks + 1;
    always @(ringcheck.command_count) window_words = 0;

    always wait (rst) @(posedge clk) if (rst) begin
        {read_head, read_tail, write_head, write_tail, write_beat_bytes} <= 0;
        {m_axi_bvalid, m_axi_rvalid, m_axi_rlast, check_ready, check_ok} <= 5'b00100;
    end

    always wait (check_valid || check_ready) @(posedge clk) if (!rst) begin
        if (check_ready) check_ready <= 0;
        else if (check_valid) check_span;
    end

    always wait (takes_read) @(posedge clk) if (takes_read && !rst) begin
        into_window = m_axi_araddr[31:3] - window_first;
        if (({1'b0, into_window} + m_axi_arlen < window_words) !== 1
            || m_axi_aruser[9:0] !== window_user) fetch_window;
        // The response, and the places of the first and last words.
        read_bursts[read_tail] <= {
            window_response[1:0], window, into_window[7:0], window, into_window[7:0] + m_axi_arlen
        };
        read_tail <= read_tail + 1;
    end

    always wait (gives_beat) @(posedge clk) if (gives_beat && !rst) begin
        if (!m_axi_rlast) begin
            read_index = read_index + 1;
            m_axi_rdata <= windows[read_index];
            if (read_index == last_read_index) begin
                m_axi_rlast <= 1;
                read_head <= read_head + 1;
            end
        end else if (read_head == read_tail) m_axi_rvalid <= 0;
        else begin
            {read_index, last_read_index} = read_bursts[read_head][19:0];
            {m_axi_rvalid, m_axi_rresp} <= {1'b1, read_bursts[read_head][21:20]};
            m_axi_rdata <= windows[read_index];
            if (read_index == last_read_index) read_head <= read_head + 1;
            else m_axi_rlast <= 0;
        end
    end

    always wait (takes_write) @(posedge clk) if (takes_write && !rst) begin
        write_bursts[write_tail] <= {3'd0, m_axi_awuser, m_axi_awaddr};
        write_tail <= write_tail + 1;
    end

    // Beats go out ahead of the next line. A burst waits to hear its response only if Ringcheck
    // has said that it might fail.
    always wait (takes_beat || m_axi_bvalid) @(posedge clk) if (!rst) begin
        if (m_axi_bready) m_axi_bvalid <= 0;
        if (takes_beat) begin
            $fwrite(ringcheck.replies, "%h",
                {write_bursts[write_head] + write_beat_bytes, m_axi_wstrb, m_axi_wdata});
            if (m_axi_wlast) begin
                answer = 0;
                if (ringcheck.writes_may_fail) begin
                    $fwrite(ringcheck.replies, " w %0d\n", $time);
                    hear_answer;
                end
                {m_axi_bvalid, m_axi_bresp} <= {1'b1, answer[1:0]};
                write_head <= write_head + 1;
                write_beat_bytes = 0;
            end else write_beat_bytes = write_beat_bytes + 8;
        end
    end
endmodule
