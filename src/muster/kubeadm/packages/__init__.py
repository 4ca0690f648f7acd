"""The programs and images of a cluster: downloading them, and packing and unpacking bundles."""
