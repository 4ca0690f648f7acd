"""Pure: the placement scheduler, its explanation, and reading what a Placement has selected."""
