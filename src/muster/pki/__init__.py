"""Keys, certificates and certificate requests."""
