"""The block type `ipc_mailbox`."""
