// Turns read beats into write beats, whatever the alignment of either.
//
// One shifter packs a row's bytes into words that start at its first byte, which is also where a
// fill's pattern goes in. A second spreads the words over the destination's lanes. Rows do not
// overlap here, so each costs a cycle a word and the four steps around them.
`default_nettype none

module data_mover_aligner (
    input wire clk,
    input wire rst,

    input wire        stop,  // Discard what is read, and finish open writes without strobes.
    input wire        fills,
    input wire [31:0] pattern,
    input wire [24:0] row_bytes,

    // The heads of the two sides' data_mover_bursts.
    input  wire       source_open,
    input  wire [2:0] source_lane,
    input  wire       destination_open,
    input  wire [2:0] destination_lane,
    input  wire       destination_last,
    output wire       emits,  // A beat enters the write register.

    input  wire [63:0] read_data,
    input  wire        read_failed,
    input  wire        read_valid,
    output wire        read_ready,

    output reg  [63:0] write_data,
    output reg  [ 7:0] write_strobes,
    output reg         write_last,
    output reg         write_valid,
    input  wire        write_ready
);
    localparam [2:0]
        LOAD = 0,   // Wait for the row's first bursts, and note their lanes.
        PLAN = 1,   // Count its words and read beats.
        PRIME = 2,  // Take its first read beat.
        BODY = 3,   // Emit a beat for each word.
        FLUSH = 4;  // Emit what spilled over from the last word, if anything did.

    reg [2:0] step, read_lane, write_lane;
    reg [21:0] later_words;  // How many follow the one at hand.
    reg reads_extra_beat;    // The source row covers one more beat than it has words.
    reg [63:0] held_beat, spilled_data;
    reg [7:0] spilled_strobes;

    wire [24:0] last_column = row_bytes - 1;
    wire is_last_word = later_words == 0;
    wire [7:0] word_strobes = is_last_word ? 8'hff >> ~last_column[2:0] : 8'hff;

    wire needs_read = !fills
        && (step == PRIME || step == BODY && (!is_last_word || reads_extra_beat));
    wire needs_write = step == BODY || step == FLUSH && spilled_strobes != 0;
    wire can_emit = destination_open && (!write_valid || write_ready);
    wire advances = (!needs_read || read_valid) && (!needs_write || can_emit);

    assign read_ready = stop || needs_read && (!needs_write || can_emit);
    assign emits = stop ? can_emit : needs_write && advances;

    // `count` bytes of `low` fall off the bottom, and bytes of `high` come in at the top.
    function [63:0] funnel(input [63:0] high, input [63:0] low, input [2:0] count);
        funnel = low >> {count, 3'd0} | high << 7'd64 - {1'b0, count, 3'd0};
    endfunction

    wire [63:0] next_beat = needs_read && !read_failed ? read_data : 64'd0;

    always @(posedge clk) begin
        if (emits) begin
            write_valid <= 1;
            write_last <= destination_last;
        end else if (write_ready) write_valid <= 0;

        if (rst) begin
            step <= LOAD;
            {write_valid, write_last, write_strobes, write_data} <= 0;
        end else if (stop) begin
            step <= LOAD;
            if (emits) write_strobes <= 0;
        end else if (advances) begin
            case (step)
                BODY: begin
                    {spilled_data, write_data} <= {64'd0, spilled_data}
                        | {64'd0, funnel(next_beat, held_beat, read_lane)} << {write_lane, 3'd0};
                    {spilled_strobes, write_strobes} <= {8'd0, spilled_strobes}
                        | {8'd0, word_strobes} << write_lane;
                    if (needs_read) begin
                        held_beat <= read_data;
                        if (read_failed) write_strobes <= 0;
                    end
                    later_words <= later_words - 1;
                    if (is_last_word) step <= FLUSH;
                end
                LOAD:
                if (destination_open && (fills || source_open)) begin
                    read_lane <= fills ? 3'd0 : source_lane;
                    write_lane <= destination_lane;
                    step <= PLAN;
                end
                PLAN: begin
                    later_words <= last_column[24:3];
                    reads_extra_beat <= read_lane > ~last_column[2:0];
                    {spilled_data, spilled_strobes} <= 0;
                    step <= PRIME;
                end
                PRIME: begin
                    held_beat <= fills ? {2{pattern}} : read_data;
                    step <= BODY;
                end
                default: begin
                    if (needs_write) {write_data, write_strobes} <= {spilled_data, spilled_strobes};
                    step <= LOAD;
                end
            endcase
        end
    end
endmodule

`default_nettype wire
