"""Defining, enabling and disabling add-ons."""
