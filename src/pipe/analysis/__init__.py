"""What can be known about a pipeline before it is scheduled: above all, the region needed of each stage."""
