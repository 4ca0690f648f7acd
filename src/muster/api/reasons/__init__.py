"""The reasons in conditions and statuses, by subject. Programs decide by these, and never by a message."""
