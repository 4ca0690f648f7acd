"""Installing, upgrading and removing the operators."""
