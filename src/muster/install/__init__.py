"""The CRDs, RBAC and admission rules of a hub and of a managed cluster."""
