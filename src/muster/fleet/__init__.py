"""What an administrator does to a fleet: membership and delivery."""
