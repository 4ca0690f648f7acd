"""What every controller stands on: caches, queues, leader election, metrics and logs."""
