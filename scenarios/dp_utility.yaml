about:
  title: The best accuracy for an epsilon
  question: At epsilon 2 for each of 4,000 records, how much accuracy does each step of the recipe win back?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: >-
    Every arm makes ten passes in large batches, and averages its weights. Each arm's clip and learning rate
    were tuned on validation data with equal effort.
data: mnist5k
clients: 10
rounds: 40
repeats: 3
algorithm: {name: fedsgd, batch_size: 100, average: 0.7}
privacy: {name: central, unit: instance, epsilon: 2, delta: 1.0e-5}
arms: # rates and clips from `python benchmarks/tune.py scenario=dp_utility`
  relu: {model: lenet, privacy.clip: 1.0, algorithm.lr: 4.0}
  tanh: {model: cnn, privacy.clip: 1.0, algorithm.lr: 4.0}
  scattering: {features: scattering, model: linear, privacy.clip: 4.0, algorithm.lr: 0.25}
  no-privacy: {features: scattering, model: linear, privacy: none, algorithm.lr: 16.0}
