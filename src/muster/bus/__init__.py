"""How the hub and the nodes talk over NATS: subjects, messages, credentials and the connection."""
