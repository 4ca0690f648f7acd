"""The local fleet of `muster up` and `muster down`: its folder, certificates and processes."""
