"""Typed resources. The CRDs are generated from them."""
