"""The add-ons that ship with Muster."""
