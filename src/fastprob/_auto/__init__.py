"""AutoClassifier: the model families fitted on shared folds, and blended by held-out likelihood."""
