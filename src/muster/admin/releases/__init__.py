"""Recording, controlling, watching and comparing releases."""
