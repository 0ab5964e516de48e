"""SiFive's test finisher."""
