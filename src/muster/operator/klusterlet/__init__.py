"""Installs, repairs and removes the agent that a Klusterlet describes."""
