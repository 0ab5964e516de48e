// What surrounds every block: its own clock, its reset and an AXI4-Lite master.
//
// The shell that includes this declares, before it:
//   outputs    the ports whose every change Ringcheck hears of
//   is_active  whether the block needs a clock for each cycle of the chip
//   is_due     whether it needs clocks that take none of the chip's time
// Inputs change while the clock is low, and outputs are sampled just before it rises.

// As Operation in link.py.
localparam ADVANCE = 0, READ = 1, WRITE = 2, RESET = 3, POWER_ON = 4, SET = 5, PULSE = 6;
localparam RESET_CLOCKS = 4;

reg clk = 0, rst = 1;
// The chip's cycle that the block has reached. Simulated time leaves out the idle ones.
reg [63:0] cycle = 0;
reg [63:0] time_cycles = 0;
// Inputs of the shell's own choice.
reg level = 0, pulse = 0;

reg [31:0] s_axil_awaddr = 0, s_axil_wdata = 0, s_axil_araddr = 0;
reg [3:0] s_axil_wstrb = 0;
reg s_axil_awvalid = 0, s_axil_wvalid = 0, s_axil_bready = 0;
reg s_axil_arvalid = 0, s_axil_rready = 0;
wire s_axil_awready, s_axil_wready, s_axil_bvalid, s_axil_arready, s_axil_rvalid;
wire [1:0] s_axil_bresp, s_axil_rresp;
wire [31:0] s_axil_rdata;

reg [$bits(outputs)-1:0] reported;
reg [63:0] first_cycle;
reg [1:0] response;
reg [31:0] data;
reg address_taken, data_taken, answered;

task report_outputs;
    begin
        reported = outputs;
        $fwrite(ringcheck.replies, " o %0d %b\n", $time, outputs);
    end
endtask

// The rising edge, and the half period after it.
task clock_edge;
    begin
        clk = 1;
        #5 clk = 0;
        cycle = cycle + 1;
        if (outputs !== reported) report_outputs;
    end
endtask

task give_up(input [8*8-1:0] signal, input seen);
    $fwrite(ringcheck.replies, " n %0d %0s %b\n", $time, signal, seen);
endtask

task read;
    begin
        s_axil_araddr = ringcheck.offset;
        {s_axil_arvalid, s_axil_rready, answered} = 3'b110;
        while (!answered && cycle - first_cycle < ringcheck.PATIENCE_CLOCKS) begin
            #5 address_taken = s_axil_arready === 1;
            answered = s_axil_rvalid === 1 && !s_axil_arvalid;
            {response, data} = {s_axil_rresp, s_axil_rdata};
            clock_edge;
            if (address_taken) s_axil_arvalid = 0;
        end
        if (s_axil_arvalid) give_up("arready", s_axil_arready);
        else if (!answered) give_up("rvalid", s_axil_rvalid);
        {s_axil_arvalid, s_axil_rready} = 0;
    end
endtask

task write;
    begin
        {s_axil_awaddr, s_axil_wdata} = {ringcheck.offset, ringcheck.value};
        s_axil_wstrb = ringcheck.strobes[3:0];
        {s_axil_awvalid, s_axil_wvalid, s_axil_bready, answered} = 4'b1110;
        while (!answered && cycle - first_cycle < ringcheck.PATIENCE_CLOCKS) begin
            #5 {address_taken, data_taken} = {s_axil_awready === 1, s_axil_wready === 1};
            answered = s_axil_bvalid === 1 && !s_axil_awvalid && !s_axil_wvalid;
            response = s_axil_bresp;
            clock_edge;
            if (address_taken) s_axil_awvalid = 0;
            if (data_taken) s_axil_wvalid = 0;
        end
        if (s_axil_awvalid) give_up("awready", s_axil_awready);
        else if (s_axil_wvalid) give_up("wready", s_axil_wready);
        else if (!answered) give_up("bvalid", s_axil_bvalid);
        {s_axil_awvalid, s_axil_wvalid, s_axil_bready} = 0;
    end
endtask

// Outputs mean nothing until the reset has ended, and then all are reported.
task reset;
    begin
        {rst, level} = 2'b10;
        repeat (RESET_CLOCKS) begin
            #5 clk = 1;
            #5 clk = 0;
        end
        rst = 0;
        #10 report_outputs;
    end
endtask

// The hottest loop. Icarus reads signals slowly, so another process watches them for it.
task run_on(input [63:0] clocks);
    reg [63:0] start_time;
    begin
        start_time = $time;
        begin : clocking_on
            repeat (clocks) begin
                #5 clk = 1;
                #5 clk = 0;
            end
        end
        cycle = cycle + ($time - start_time) / 10;
    end
endtask

always @(outputs or is_active) @(negedge clk) disable run_on.clocking_on;

// Catch up with the chip, do the operation, and report.
task serve;
    reg [63:0] clocks, target_cycle;
    begin
        {response, data, clocks} = 0;
        target_cycle = ringcheck.target_cycle;
        time_cycles = target_cycle;
        if (ringcheck.operation == POWER_ON) cycle = target_cycle;
        if (cycle < target_cycle) begin
            first_cycle = cycle;
            while (is_active && cycle < target_cycle) begin
                run_on(target_cycle - cycle);
                if (outputs !== reported) report_outputs;
            end
            clocks = cycle - first_cycle;
            cycle = target_cycle;
        end
        first_cycle = cycle;
        case (ringcheck.operation)
            READ: read;
            WRITE: write;
            RESET, POWER_ON: begin
                reset;
                clocks = clocks + RESET_CLOCKS;
            end
            SET: level = ringcheck.value[0];
            PULSE: begin
                pulse = 1;
                #5 clock_edge;
                pulse = 0;
            end
            default: ;
        endcase
        #0;
        while (is_due && cycle - first_cycle < ringcheck.PATIENCE_CLOCKS) #5 clock_edge;
        if (is_due) give_up("busy", is_due);
        $fwrite(ringcheck.replies, " d %0d %0d %0d %b %b %b\n",
            $time, clocks + cycle - first_cycle, cycle, is_active, response, data);
    end
endtask
