"""Join tokens, and accepting, denying and removing clusters."""
