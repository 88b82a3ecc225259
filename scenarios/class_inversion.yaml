about:
  title: What does a class look like?
  question: Can an adversary with no record of a class draw it from the model, and does DP prevent that?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: >-
    These pictures are class prototypes, and nobody's record. DP is meant to let a model learn what many records share,
    so a useful private model still yields them. They matter where a class is one person, as with faces.
    Each arm's clip and learning rate were tuned on validation data with equal effort, and with no attack.
data: mnist5k
clients: 4
rounds: 20
model: {name: mlp, hidden: [64]}
algorithm: {name: fedavg, lr: 0.25, batch_size: 50}
observer: class_inversion
arms: # rates and clips from `python benchmarks/tune.py scenario=class_inversion`
  untrained: {rounds: 0}
  none: {}
  gan: {client: {name: gan, label: 3}, observer: none}
  gan-without-injection: {client: {name: gan, label: 3, inject: 0}, observer: none}
  local-instance:
    client: {name: gan, label: 3}
    privacy: {name: local, unit: instance, epsilon: 2, clip: 4.0}
    algorithm.lr: 0.03125
  central-user:
    privacy: {name: central, epsilon: 2, clip: 1.0}
    clients: 1000
    cohort: 200
    rounds: 50
    algorithm: {name: fedsgd, lr: 0.5, batch_size: null}
