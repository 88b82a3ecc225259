about:
  title: Who was in the training data?
  question: How well can someone with only the released model tell its training records, as the model overfits?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: >-
    Half of the training records are set aside for the attacker, so its shadow models have as much data as the run.
    The private arm's clip and learning rate were tuned on validation data. The others share a rate that overfits.
data: {name: mnist5k, validation: 0.5}
clients: 4
model: {name: mlp, hidden: [64]}
algorithm: {name: fedavg, lr: 0.2, batch_size: 16, epochs: 2}
observer: {name: membership, targets: 1500}
arms:
  brief: {rounds: 2}
  longer: {rounds: 6}
  overfit: {rounds: 20}
  private: # rate and clip from `python benchmarks/tune.py scenario=membership arms=private`
    rounds: 30
    algorithm: {name: fedsgd, lr: 0.25, batch_size: null}
    privacy: {name: central, unit: instance, epsilon: 1, clip: 4.0}
