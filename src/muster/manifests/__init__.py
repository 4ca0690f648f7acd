"""Reading, ordering, comparing, applying and judging Kubernetes manifests."""
