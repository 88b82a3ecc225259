about:
  title: User-level DP with 6,000 users
  question: With enough users, how close does each placement come to training without privacy, at epsilon 2?
  needs: all of MNIST, which is downloaded once, or read from data.path=FOLDER
  takes: about a minute
  note: Each arm's clip and learning rate were tuned on validation data with equal effort.
data: mnist
clients: 6000
cohort: 600
rounds: 200
model: linear
algorithm: fedsgd
privacy.epsilon: 2
arms: # rates and clips from `python benchmarks/tune.py scenario=dp_placement_mnist`
  none: {privacy: none, algorithm.lr: 0.25}
  central: {privacy: {name: central, clip: 1.0}, algorithm.lr: 1.0}
  distributed: {privacy: {name: distributed, clip: 1.0}, algorithm.lr: 0.25}
  local: {privacy: {name: local, clip: 1.0}, algorithm.lr: 0.25}
