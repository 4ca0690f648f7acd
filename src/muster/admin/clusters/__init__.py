"""Building and maintaining kubeadm clusters."""
