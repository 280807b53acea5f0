defaults: [bkt_f, _self_]
name: bkt
forgets: false
