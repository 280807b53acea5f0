# DKT with the inputs that the dissertation did not choose for the dataset, as in its figure 4.10.
defaults: [/model/dkt@_here_, _self_]
embedding: ${oc.select:dataset.dkt_other_embedding,question}
