"""What all classifiers share: the base classes, training sets and self-tuning."""
