"""Pure decisions about which clusters get a change next."""
