"""What lowers a fine-tune's peak, and at what cost in time."""
