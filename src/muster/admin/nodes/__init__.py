"""Enrolling nodes, and following their operations."""
