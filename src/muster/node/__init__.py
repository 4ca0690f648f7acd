"""The node agent: it runs on a machine, reports to the hub and carries out its tasks."""
