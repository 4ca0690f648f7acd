"""Creates and deletes teams, and connects their members."""
