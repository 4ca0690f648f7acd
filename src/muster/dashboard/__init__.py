"""The web dashboard. Pages are rendered on the server, as trees of elements that the browser patches in."""
