episodes: 1024
builtin: [no_practice, random, curriculum, lowest_mastery, target_success, lookahead, repeat_one, easiest_only]
extra: {}  # as in +policies.extra.ppo=RUN/policy.pt or +policies.extra.mine=my.py:function
