"""The one way to write a ManifestWork, and the one way to read its state."""
