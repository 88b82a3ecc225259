about:
  title: Who pays for privacy?
  question: When one digit is rare in the training data, does it lose more accuracy to DP than the others?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: >-
    After Bagdasaryan, Poursaeed and Shmatikov. In the rare arms a tenth of the 8s are dealt, and the test set keeps
    all of its own. Each arm's clip and learning rate were tuned on validation data with equal effort, for accuracy over
    all digits alike.
data: mnist5k
partition: {name: rare_class, label: 8, keep: 0.1}
clients: 10
rounds: 300
repeats: 3
model: {name: mlp, hidden: [32]}
algorithm: {name: fedsgd, batch_size: 50, average: 0.9}
arms: # rates and clips from `python benchmarks/tune.py scenario=disparate_impact`
  balanced-none: {partition.keep: 1, algorithm.lr: 0.25}
  balanced-epsilon-2:
    {partition.keep: 1, privacy: {name: central, unit: instance, epsilon: 2, clip: 0.25}, algorithm.lr: 2.0}
  rare-none: {algorithm.lr: 0.25}
  rare-epsilon-2: {privacy: {name: central, unit: instance, epsilon: 2, clip: 1.0}, algorithm.lr: 0.25}
