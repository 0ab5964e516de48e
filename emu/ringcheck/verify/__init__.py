"""The reference model and the monitors, written from the specification alone."""
