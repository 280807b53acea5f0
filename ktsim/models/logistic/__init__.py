"""IRT, AFM, CFM, PFA and Best-LR."""
