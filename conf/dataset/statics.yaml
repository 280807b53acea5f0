name: statics
dkt_embedding: question  # as in the dissertation
dkt_other_embedding: skill
