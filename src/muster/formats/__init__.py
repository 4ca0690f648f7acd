"""The small languages that Kubernetes uses: CEL, YAML, JSONPath and quantities."""
