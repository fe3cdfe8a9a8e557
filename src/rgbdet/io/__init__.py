"""Files to and from arrays and geometry."""
