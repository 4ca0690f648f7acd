"""What the hub, the nodes and the commands share about kubeadm clusters: planning operations, and packages."""
