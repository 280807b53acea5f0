defaults: [irt, _self_]
name: afm
features: [ability, skill_attempts]
