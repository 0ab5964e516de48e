// One side of a transfer: walks its rows, cuts them into bursts, drives an AXI address channel,
// and remembers each burst until its data has passed and it is answered.
`default_nettype none

module data_mover_bursts #(
    parameter BURST_BEATS = 32
) (
    input wire clk,
    input wire rst,

    input wire        start,         // Only while `idle`.
    input wire        stop,          // Start no more bursts.
    input wire [31:0] first_address, // These two are read at `start`,
    input wire [15:0] planes,
    input wire [15:0] rows,          // and these must stand still until `idle`.
    input wire [24:0] row_bytes,
    input wire [31:0] row_stride,
    input wire [31:0] plane_stride,
    output wire       idle,

    output reg  [31:0] burst_address,
    output reg  [ 7:0] burst_len,
    output reg  [ 2:0] burst_spare_bytes,
    output reg         burst_valid,
    input  wire        burst_ready,

    // The oldest burst whose data has not all passed.
    output wire       head_valid,
    output wire [2:0] head_lane,   // Of its first byte.
    output wire       head_last,   // Its next beat is its last.
    input  wire       beat_passes,
    input  wire       burst_closes // The oldest open burst has had its whole answer.
);
    localparam [2:0] MAX_OPEN = 4;
    // Asking this far ahead hides the memory's latency, and bounds what ABORT must drain.
    localparam [8:0] LOOKAHEAD_BEATS = 12;
    localparam [12:0] BURST_BYTES = 8 * BURST_BEATS;

    reg walking;
    reg [31:0] address, row_address, plane_address;
    reg [24:0] left_bytes;
    reg [15:0] left_rows, left_planes;

    wire [12:0] page_room = 13'h1000 - {1'b0, address[11:0]};
    wire [12:0] burst_room = BURST_BYTES - {10'd0, address[2:0]};
    wire [12:0] room = page_room < burst_room ? page_room : burst_room;
    wire ends_row = left_bytes <= {12'd0, room};
    wire [10:0] last_byte = {8'd0, address[2:0]} + (ends_row ? left_bytes[10:0] : room[10:0]) - 1;
    wire ends_plane = left_rows == 1;
    wire [31:0] next_row = ends_plane ? plane_address + plane_stride : row_address + row_stride;

    // A ring of the open bursts. Each count is modulo 8, so that full differs from empty.
    reg [10:0] lanes_and_lens[0:3];
    reg [2:0] issued, passed, closed;
    reg [7:0] head_beat;
    reg [8:0] owed_beats;
    wire [10:0] head = lanes_and_lens[passed[1:0]];

    wire issues = walking && !stop && (!burst_valid || burst_ready)
        && issued - closed != MAX_OPEN && owed_beats < LOOKAHEAD_BEATS;

    assign idle = !walking && issued == closed;
    assign head_valid = issued != passed;
    assign head_lane = head[10:8];
    assign head_last = head_valid && head_beat == head[7:0];

    always @(posedge clk) begin
        if (rst) begin
            walking <= 0;
            {burst_valid, burst_address, burst_len, burst_spare_bytes} <= 0;
            {issued, passed, closed, head_beat, owed_beats} <= 0;
        end else if (!idle) begin
            if (issues) begin
                burst_valid <= 1;
                burst_address <= address;
                {burst_len, burst_spare_bytes} <= {last_byte[10:3], ~last_byte[2:0]};
                lanes_and_lens[issued[1:0]] <= {address[2:0], last_byte[10:3]};
                issued <= issued + 1;
                owed_beats <= owed_beats + {1'b0, last_byte[10:3]} + {8'd0, !beat_passes};
                if (!ends_row) begin
                    address <= address + {19'd0, room};
                    left_bytes <= left_bytes - {12'd0, room};
                end else begin
                    address <= next_row;
                    row_address <= next_row;
                    left_bytes <= row_bytes;
                    left_rows <= left_rows - 1;
                    if (ends_plane) begin
                        plane_address <= next_row;
                        left_rows <= rows;
                        left_planes <= left_planes - 1;
                        walking <= left_planes != 1;
                    end
                end
            end else begin
                if (burst_ready) burst_valid <= 0;
                if (beat_passes) owed_beats <= owed_beats - 1;
                if (stop) walking <= 0;
            end
            if (beat_passes) begin
                if (head_last) begin
                    head_beat <= 0;
                    passed <= passed + 1;
                end else head_beat <= head_beat + 1;
            end
            if (burst_closes) closed <= closed + 1;
        end else if (start) begin
            walking <= 1;
            {address, row_address, plane_address} <= {3{first_address}};
            {left_planes, left_rows, left_bytes} <= {planes, rows, row_bytes};
        end
    end
endmodule

`default_nettype wire
