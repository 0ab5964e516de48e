// One lane's finish(narrow(sum)) or finish(wide(sum)), as docs/protocol.md defines them, in five
// pipeline stages. Both scalings share one multiplier and the first of the two roundings.
`default_nettype none

module requantize (
    input  wire               clk,
    input  wire               advance,  // Low freezes every stage.

    // Into the first stage.
    input  wire               is_wide,
    input  wire        [47:0] sum,
    input  wire        [47:0] bias,
    input  wire signed [31:0] multiplier,
    input  wire signed [7:0]  shift,

    // Into the last stage, four advances later.
    input  wire signed [15:0] zero_point,
    input  wire signed [15:0] lowest,
    input  wire signed [15:0] highest,
    output reg  signed [15:0] result
);
    wire signed [7:0] largest_shift = is_wide ? 14 : 30;
    wire signed [5:0] clamped_shift = 6'(shift < -8'sd31 ? -8'sd31
        : shift > largest_shift ? largest_shift : shift);
    wire [4:0] left_shift = clamped_shift > 0 ? clamped_shift[4:0] : 0;
    wire [4:0] right_shift = clamped_shift < 0 ? -clamped_shift[4:0] : 0;

    wire signed [47:0] biased = sum + bias;
    wire signed [31:0] shifted = biased[31:0] << left_shift;
    // The multiplier's top half, rounded. Only the largest would round up to 2**15.
    wire signed [15:0] short_multiplier = multiplier[31:16] == 16'h7fff ? 16'h7fff
        : multiplier[31:16] + {15'b0, multiplier[15]};

    // A number at the end of a name is the stage that holds it.
    reg signed [47:0] value1;
    reg signed [31:0] factor1;
    reg        [5:0]  half_up_shift1, half_up_shift2;
    reg        [4:0]  half_away_shift1, half_away_shift2, half_away_shift3;
    // Neither 32 by 32 bits nor 48 by 16 passes 2**62, so no sum below can overflow.
    reg signed [63:0] product2, scaled3, scaled4;

    wire signed [63:0] half_up = 64'sd1 <<< (half_up_shift2 - 6'd1);
    wire signed [63:0] half_away = half_away_shift3 == 0 ? 64'sd0
        : (64'sd1 <<< (half_away_shift3 - 5'd1)) - (scaled3 < 0 ? 64'sd1 : 64'sd0);
    wire signed [63:0] unclamped = scaled4 + 64'(zero_point);

    always @(posedge clk) begin
        if (advance) begin
            value1 <= is_wide ? biased : 48'(shifted);
            factor1 <= is_wide ? 32'(short_multiplier) : multiplier;
            half_up_shift1 <= is_wide ? 6'd15 - clamped_shift : 6'd31;
            half_away_shift1 <= is_wide ? 0 : right_shift;

            product2 <= value1 * factor1;
            half_up_shift2 <= half_up_shift1;
            half_away_shift2 <= half_away_shift1;

            scaled3 <= (product2 + half_up) >>> half_up_shift2;
            half_away_shift3 <= half_away_shift2;

            scaled4 <= (scaled3 + half_away) >>> half_away_shift3;

            result <= unclamped < 64'(lowest) ? lowest
                : unclamped > 64'(highest) ? highest : unclamped[15:0];
        end
    end
endmodule

`default_nettype wire
