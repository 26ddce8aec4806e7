"""The front doors, which check concrete data once, and the fits and statistics that they return."""
