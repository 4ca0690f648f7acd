"""Measures Muster beside a bare client and, if OCM_BIN is set, beside OCM. See docs/internals/benchmarks.md."""
