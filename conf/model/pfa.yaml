defaults: [irt, _self_]
name: pfa
features: [skill_outcomes]
log_counts: true
