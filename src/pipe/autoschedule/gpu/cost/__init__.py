"""The cost model, from the inside out: one work-item, one work-group, and then a whole kernel."""
