"""What the cost model is told of a pipeline: its instructions, and how its accesses move through memory."""
