"""Node tokens, NATS set-up, removing nodes, and following their operations."""
