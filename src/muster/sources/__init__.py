"""Where manifests come from: files, helm charts and Kustomize, and the programs that render them."""
