"""Boot values, doorbells and the host interrupt."""
