"""Knowledge-tracing models: state machines that know no Lightning, Hydra or Gymnasium."""
