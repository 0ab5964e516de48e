"""RPMsg on split virtqueues, with the host that Linux is. docs/rpmsg.md is its guide."""
