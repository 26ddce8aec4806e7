"""Model selection: candidates, folds, and held-out scores."""
