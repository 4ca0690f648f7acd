"""Pure, shared by the hub and the commands: an add-on's configuration objects, and rendering its template."""
