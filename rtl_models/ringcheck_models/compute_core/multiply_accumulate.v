// One lane's sum of (activation - zero point) * weight, in two pipeline stages.
`default_nettype none

module multiply_accumulate #(
    parameter MULTIPLIES = 4
) (
    input  wire                     clk,
    input  wire                     advance,      // Low freezes both stages.

    // Into the first stage.
    input  wire                     is_int8,      // Only the low byte of an activation counts.
    input  wire [15:0]              zero_point,
    input  wire [16*MULTIPLIES-1:0] activations,
    input  wire [8*MULTIPLIES-1:0]  weights,
    input  wire [MULTIPLIES-1:0]    keep,

    // Into the second stage, one advance later.
    input  wire                     accumulates,  // The first stage holds a beat.
    input  wire                     starts_sum,   // That beat is the first of its sum.
    // No result depends on more than the low 48 bits of a sum.
    output reg  [47:0]              sum
);
    // 17 bits of difference, times 8 of weight.
    localparam PRODUCT_BITS = 25;

    reg [PRODUCT_BITS*MULTIPLIES-1:0] products;

    function signed [PRODUCT_BITS-1:0] multiply(input [15:0] activation, input signed [7:0] weight);
        reg signed [15:0] value;
        reg signed [16:0] difference;
        begin
            value = is_int8 ? {{8{activation[7]}}, activation[7:0]} : activation;
            difference = value - $signed(zero_point);
            multiply = difference * weight;
        end
    endfunction

    function [47:0] plus_products(input [47:0] start);
        integer term;
        begin
            plus_products = start;
            for (term = 0; term < MULTIPLIES; term = term + 1)
                plus_products = plus_products
                    + 48'($signed(products[PRODUCT_BITS*term +: PRODUCT_BITS]));
        end
    endfunction

    integer tap;
    always @(posedge clk) begin
        if (advance) begin
            for (tap = 0; tap < MULTIPLIES; tap = tap + 1)
                products[PRODUCT_BITS*tap +: PRODUCT_BITS]
                    <= keep[tap] ? multiply(activations[16*tap +: 16], weights[8*tap +: 8]) : 0;
            if (accumulates) sum <= plus_products(starts_sum ? 0 : sum);
        end
    end
endmodule

`default_nettype wire
