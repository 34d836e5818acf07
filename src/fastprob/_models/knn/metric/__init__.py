"""The learned metric: a linear map under which soft-kNN predicts well."""
