"""Each job timed beside its peer or baseline, in one run."""
