about:
  title: Can the server tell what kind of records a client holds?
  question: Does a guarantee for each record hide a property that all of a client's records share?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: >-
    A coin gives each client either its bold digits or its thin ones, which has nothing to do with their labels. In the
    class arms it decides whether the client holds any 3s. Only user-level DP puts a ceiling on this attack, and central
    DP puts none on the server.
    Each arm's clip and learning rate were tuned on validation data with equal effort, and with no attack.
data: mnist5k
clients: 50
cohort: 10
rounds: 80
model: {name: mlp, hidden: [16]}
algorithm: fedsgd
privacy.epsilon: 4
server: {name: property, simulations: 32}
arms: # rates and clips from `python benchmarks/tune.py scenario=property_inference`
  none: {privacy: none, algorithm.lr: 0.25}
  secure-sum: {privacy: none, secure_aggregation: ideal, algorithm.lr: 0.25}
  local-instance: {privacy: {name: local, unit: instance, clip: 1.0}, algorithm.lr: 0.5}
  local-user: {privacy: {name: local, clip: 1.0}, algorithm.lr: 0.0625}
  central-user: {privacy: {name: central, clip: 1.0}, algorithm.lr: 0.0625}
  distributed-instance: {privacy: {name: distributed, unit: instance, clip: 0.25}, algorithm.lr: 4.0}
  distributed-user: {privacy: {name: distributed, clip: 1.0}, algorithm.lr: 0.03125}
  class-local-instance:
    {privacy: {name: local, unit: instance, epsilon: 1, clip: 4.0}, algorithm.lr: 0.0625, server.label: 3}
  class-local-user: {privacy: {name: local, epsilon: 1, clip: 4.0}, algorithm.lr: 0.5, server.label: 3}
