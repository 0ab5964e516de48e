"""What a target says of its messages, and the values that follow from that."""
