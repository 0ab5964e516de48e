"""The fuzzer. Only `fuzz.ring` knows a protocol; the engine meets it through `fuzz.target`."""
