"""The release logic that the hub and the commands share. Only `store` and `make_content` use the API server."""
