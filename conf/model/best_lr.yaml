defaults: [irt, _self_]
name: best_lr
features: [question, skill_outcomes, question_outcomes, overall_outcomes]
log_counts: true
