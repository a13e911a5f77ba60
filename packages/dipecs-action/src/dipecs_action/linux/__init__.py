"""Linux kernel interfaces that the executors share."""
