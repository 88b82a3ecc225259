about:
  title: Where should the noise go?
  question: At the same epsilon, what does each placement cost in accuracy, and whom does it protect against?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: Each arm's clip and learning rate were tuned on validation data with equal effort.
data: mnist5k
clients: 1000
cohort: 200
rounds: 50
model: {name: mlp, hidden: [32]}
algorithm: fedsgd
privacy.epsilon: 4
server: {name: readout, victims: 5}
arms: # rates and clips from `python benchmarks/tune.py scenario=dp_placement`
  none: {privacy: none, algorithm.lr: 0.25}
  local-user: {privacy: {name: local, unit: user, clip: 1.0}, algorithm.lr: 0.015625}
  local-instance: {privacy: {name: local, unit: instance, clip: 1.0}, algorithm.lr: 0.125}
  central-user: {privacy: {name: central, unit: user, clip: 1.0}, algorithm.lr: 1.0}
  central-instance: {privacy: {name: central, unit: instance, clip: 1.0}, algorithm.lr: 2.0}
  distributed-user: {privacy: {name: distributed, unit: user, clip: 1.0}, algorithm.lr: 0.5}
  distributed-instance: {privacy: {name: distributed, unit: instance, clip: 0.25}, algorithm.lr: 8.0}
