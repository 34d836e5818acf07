"""List classifiers built round another model."""
