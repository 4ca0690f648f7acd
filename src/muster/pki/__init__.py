"""Keys, certificates, certificate requests and the agent's identity."""
