"""Looking into a run: failure reports, coverage, traces, profiles and the debugger."""
