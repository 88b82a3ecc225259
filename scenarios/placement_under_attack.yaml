about:
  title: Which placement stops a malicious server?
  question: The server sends five clients crafted weights, to steal their images. At the same epsilon, what does it get under each placement, and what does each cost?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: Each arm's clip and learning rate were tuned on validation data with equal effort.
data: mnist5k
clients: 2000
cohort: 100
rounds: 40
model: {name: mlp, hidden: [320]}
algorithm: fedsgd
privacy.epsilon: 4
server: {name: imprint, victims: 5}
arms: # rates and clips from `python benchmarks/tune.py scenario=placement_under_attack`
  none: {privacy: none, algorithm.lr: 0.25} # the same training as the next arm, so their trials count together
  secure-sum-only: {privacy: none, secure_aggregation: ideal, algorithm.lr: 0.25}
  local-user: {privacy: {name: local, unit: user, clip: 1.0}, algorithm.lr: 0.015625}
  local-instance: {privacy: {name: local, unit: instance, clip: 1.0}, algorithm.lr: 0.0625}
  central-user: {privacy: {name: central, unit: user, clip: 4.0}, algorithm.lr: 0.25}
  central-instance: {privacy: {name: central, unit: instance, clip: 1.0}, algorithm.lr: 1.0}
  distributed-user: {privacy: {name: distributed, unit: user, clip: 4.0}, algorithm.lr: 0.125}
  distributed-instance: {privacy: {name: distributed, unit: instance, clip: 1.0}, algorithm.lr: 1.0}
