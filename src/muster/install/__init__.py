"""What is installed on a hub and on a managed cluster: CRDs, RBAC, admission policies and Deployments."""
