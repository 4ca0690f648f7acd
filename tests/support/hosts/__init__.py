"""Test hosts: Linux namespaces with systemd and a disk of their own, in which real Kubernetes nodes run.

They need root. They keep accidents away from the machine, but are no security boundary.
"""
