"""What commands do on a hub, by subject."""
