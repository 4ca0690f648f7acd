"""The controller runtime: caches, queues, leader election, metrics and logs."""
