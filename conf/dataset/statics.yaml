name: statics
dkt_embedding: question  # as in the dissertation
