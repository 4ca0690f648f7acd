"""What commands do with sources, with the releases that come from them, and with notifiers."""
