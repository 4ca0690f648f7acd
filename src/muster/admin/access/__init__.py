"""What commands and the dashboard do on clusters, through the gateway and as the user."""
