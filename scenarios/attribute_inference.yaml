about:
  title: Does the model give away a hidden column?
  question: Knowing the rest of a patient's record, does the model tell their sex better than imputation does?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: >-
    A gain over imputation that non-members share is knowledge of the population. Only what members gain beyond
    that is leakage about a record. With 221 of each, a gap of a few points goes unseen.
    The private arm's clip and learning rate were tuned on validation data. The others share a rate that overfits.
data: diabetes
clients: 4
rounds: 300
model: {name: mlp, hidden: [128]}
algorithm: {name: fedavg, lr: 0.1, batch_size: 8, epochs: 2}
observer: {name: attribute, column: 1}
arms:
  stopped-early: {rounds: 10}
  overfitted: {}
  overfitted-age: {observer.column: 0}
  # Rate and clip from `python benchmarks/tune.py scenario=attribute_inference arms=local-instance`.
  local-instance: {rounds: 10, privacy: {name: local, unit: instance, epsilon: 4, clip: 1.0}, algorithm.lr: 0.5}
