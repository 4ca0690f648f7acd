"""The gateway: passes users' requests on to clusters, through the tunnels that their agents keep."""
