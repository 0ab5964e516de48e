// The compute core's arithmetic for layers with weights: the twin of arithmetic.py and scaling.py.
//
// Each lane is an output channel. A sum is a run of beats that ends with s_beat_last, and gives one
// m_result. The pipeline takes a beat every clock, and offers a result 7 clocks after its last
// beat. While a result waits for m_result_ready, everything stands still.
//
// Every setting travels with its beat, so sums of different jobs may follow with no gap. Lane 0,
// and within a lane multiply 0, has the lowest bits of a vector. All numbers are signed.
`include "ringcheck_constants.vh"
`default_nettype none

module compute_datapath #(
    parameter LANES = `RC_CORE_LANES,
    parameter MULTIPLIES_PER_LANE = 4
) (
    input  wire        clk,
    // Synchronous. Drops the sum under way and every result that has not been taken.
    input  wire        rst,

    input  wire        s_beat_valid,
    output wire        s_beat_ready,
    input  wire        s_beat_last,
    // A Precision. With INT8 only the low byte of an activation counts.
    input  wire [1:0]  s_beat_precision,
    input  wire [15:0] s_beat_input_zero_point,
    // A convolution gives all lanes the same activations, and a depthwise one each its own.
    input  wire [16*LANES*MULTIPLIES_PER_LANE-1:0] s_beat_activations,
    input  wire [8*LANES*MULTIPLIES_PER_LANE-1:0]  s_beat_weights,
    // A zero leaves that multiply out in every lane: a tap in the padding, or past the sum's end.
    input  wire [MULTIPLIES_PER_LANE-1:0]          s_beat_keep,
    // The rest count only in a last beat. First each lane's ChannelScale.
    input  wire [48*LANES-1:0] s_beat_biases,
    input  wire [32*LANES-1:0] s_beat_multipliers,
    input  wire [8*LANES-1:0]  s_beat_shifts,
    input  wire [15:0] s_beat_output_zero_point,
    input  wire [15:0] s_beat_output_min,
    input  wire [15:0] s_beat_output_max,

    output wire        m_result_valid,
    input  wire        m_result_ready,
    output wire [16*LANES-1:0] m_result_activations,

    // While this is low and the inputs rest, clocks change no result.
    output wire        busy
);
    localparam STAGES = 7;
    localparam LIMIT_BITS = 3 * 16;

    wire advance = !m_result_valid || m_result_ready;

    // A number at the end of a name is the stage that holds it.
    reg                has_beat1, starts_sum1;
    reg [STAGES:1]     has_last;
    reg                is_wide1, is_wide2;
    reg [48*LANES-1:0] biases1, biases2;
    reg [32*LANES-1:0] multipliers1, multipliers2;
    reg [8*LANES-1:0]  shifts1, shifts2;
    reg [LIMIT_BITS*(STAGES-1)-1:0] limits;  // Of every stage but the last, with the first lowest.

    wire [15:0] zero_point6, lowest6, highest6;
    assign {zero_point6, lowest6, highest6} = limits[LIMIT_BITS*(STAGES-2) +: LIMIT_BITS];

    assign s_beat_ready = advance;
    assign m_result_valid = has_last[STAGES];
    assign busy = has_beat1 || has_last != 0;

    always @(posedge clk) begin
        if (advance) begin
            has_beat1 <= s_beat_valid;
            has_last <= {has_last[STAGES-1:1], s_beat_valid && s_beat_last};
            if (has_beat1) starts_sum1 <= has_last[1];

            {is_wide2, is_wide1} <= {is_wide1, s_beat_precision == `RC_PRECISION_INT16};
            {biases2, biases1} <= {biases1, s_beat_biases};
            {multipliers2, multipliers1} <= {multipliers1, s_beat_multipliers};
            {shifts2, shifts1} <= {shifts1, s_beat_shifts};
            limits <= {
                limits[LIMIT_BITS*(STAGES-2)-1:0],
                s_beat_output_zero_point, s_beat_output_min, s_beat_output_max
            };
        end
        if (rst) begin
            has_beat1 <= 0;
            has_last <= 0;
            starts_sum1 <= 1;
        end
    end

    localparam TAPS = MULTIPLIES_PER_LANE;
    genvar lane;
    generate
        for (lane = 0; lane < LANES; lane = lane + 1) begin : lanes
            wire [47:0] sum2;

            multiply_accumulate #(.MULTIPLIES(TAPS)) summing (
                .clk,
                .advance,
                .is_int8(s_beat_precision == `RC_PRECISION_INT8),
                .zero_point(s_beat_input_zero_point),
                .activations(s_beat_activations[16*TAPS*lane +: 16*TAPS]),
                .weights(s_beat_weights[8*TAPS*lane +: 8*TAPS]),
                .keep(s_beat_keep),
                .accumulates(has_beat1),
                .starts_sum(starts_sum1),
                .sum(sum2)
            );

            requantize scaling (
                .clk,
                .advance,
                .is_wide(is_wide2),
                .sum(sum2),
                .bias(biases2[48*lane +: 48]),
                .multiplier(multipliers2[32*lane +: 32]),
                .shift(shifts2[8*lane +: 8]),
                .zero_point(zero_point6),
                .lowest(lowest6),
                .highest(highest6),
                .result(m_result_activations[16*lane +: 16])
            );
        end
    endgenerate
endmodule

`default_nettype wire
