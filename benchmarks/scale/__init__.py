"""One hub with thousands of simulated clusters, and one agent with thousands of works."""
