"""What libraries use of this package to run a model."""
