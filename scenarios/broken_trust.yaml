about:
  title: What is left when trust is broken?
  question: Distributed DP promises epsilon 8 against the server. What holds, and what does the server steal, once clients collude or it rigs the cohort?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: The server attacks in every round and keeps none of them, so no model is trained and nothing is tuned. Each client holds one picture.
data: mnist5k
clients: 4000
cohort: 1000
rounds: 4
model: {name: mlp, hidden: [10]}
algorithm: fedsgd
privacy: {name: distributed, epsilon: 8}
secure_aggregation: ideal
server: {name: imprint, victims: 4}
arms:
  honest: {}
  half-collude: {threat.colluders: 0.5}
  half-collude-as-planned: {threat.colluders: 0.5, tolerance.colluders: 0.6}
  90-percent-collude: {threat.colluders: 0.9}
  99-percent-collude: {threat.colluders: 0.99}
  99.8-percent-collude: {threat.colluders: 0.998}
  sybils: {threat.server: sybils}
  dead-models: {threat.server: dead_models}
  no-dp-sybils: {privacy: none, threat.server: sybils}
  no-dp-dead-models: {privacy: none, threat.server: dead_models}
  no-dp-dead-models-bound: {privacy: none, threat.server: dead_models, bind_masks: true}
  local-sybils: {privacy: {name: local, epsilon: 8}, threat.server: sybils}
  local-dead-models: {privacy: {name: local, epsilon: 8}, threat.server: dead_models}
