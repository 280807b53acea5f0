defaults: [afm, _self_]
name: cfm
conjunctive: true
