"""Renders a revision for one cluster with the real helm. The hub does so to deliver it, and commands to preview it."""
