"""The `muster` command. Modules here parse, call and print."""
