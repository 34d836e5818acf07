"""Raw tables as numbers, for the models that take nothing else."""
