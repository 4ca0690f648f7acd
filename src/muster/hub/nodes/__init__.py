"""Machines: their enrolment, their liveness, and the operations that run on them."""
