"""Fitting a model under Lightning, and recording the run."""
