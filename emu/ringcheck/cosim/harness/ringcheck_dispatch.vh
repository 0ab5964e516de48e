// The body of the top module: takes commands from Ringcheck until their pipe closes.
// The top module adds the shells, `dump_shells`, and `dispatch`, which has shell `block` serve.

integer commands, replies, command_count = 0;
reg [8*4096-1:0] path;

// As COMMAND in link.py.
reg [159:0] command;
reg [7:0] block, operation, writes_may_fail, strobes;
reg [31:0] offset, value;
reg [63:0] target_cycle;

initial begin
    if ($value$plusargs("ringcheck_commands=%s", path)) commands = $fopen(path, "rb");
    if ($value$plusargs("ringcheck_replies=%s", path)) replies = $fopen(path, "wb");
    if ($value$plusargs("ringcheck_waves=%s", path)) begin
        $dumpfile(path);
        $dumplimit(MAX_WAVES_BYTES);
        dump_shells;
    end
    while ($fread(command, commands) == 20) begin
        {block, operation, writes_may_fail, strobes, offset, value, target_cycle} = command;
        command_count = command_count + 1;
        dispatch;
        $fflush;
    end
    $finish(0);
end
