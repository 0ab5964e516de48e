"""The rules that follow from a description of commands and rings."""

from ringcheck.checks.requirements import Requirement

RING_RULES = (
    Requirement(
        "HANDLE", "A handle that is freed, foreign, forged or from before a reset is refused."
    ),
    Requirement("REFUSAL", "A command with a field outside its valid values is refused."),
    Requirement("GRANT", "DMA, loads and stores stay within what live commands and queues grant."),
    Requirement("DEAD-QUEUE", "Nothing is posted to a queue after its deletion, or a reset."),
    Requirement("OVERWRITE", "No result is overwritten before the host has collected it."),
    Requirement(
        "ORDER",
        "A command is read before its hand-back, and a result fenced before its publication.",
    ),
    Requirement("READ-ONCE", "No byte of a command is read twice from its ring."),
    Requirement("FALSE-ALARM", "No result reports a fault or a timeout unless one was injected."),
    Requirement("PROGRESS", "A valid command can make a resource of which none is alive."),
)
