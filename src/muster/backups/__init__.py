"""What the hub, the nodes and the commands share about backups: a hub's archive, and encrypted storage in S3."""
