"""A whole fleet on one machine: programs, certificates and process supervision."""
