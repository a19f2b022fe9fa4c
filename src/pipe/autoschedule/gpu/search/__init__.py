"""The search for the stages that share each kernel, and for each kernel's tiles and work-group."""
