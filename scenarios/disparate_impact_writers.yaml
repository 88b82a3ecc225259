about:
  title: Which users pay for privacy?
  question: Does user-level DP cost outlying writers more than typical ones, and would they do better on their own?
  needs: >-
    an npz of images, as data.path=FILE, with the arrays x_train, y_train, user_train, x_test and y_test. It was tuned
    for MNIST with QMNIST's writers as users, a file that you must build
  takes: under a minute
  note: >-
    Each writer is a client, and holds back a quarter of its records to be scored on. Each arm's clip and learning rate
    were tuned on validation data of MNIST's writers with equal effort.
data: {name: npz, mean: 0.1307, std: 0.3081}
partition: natural
cohort: 100
rounds: 50
model: {name: mlp, hidden: [32]}
algorithm: {name: fedavg, batch_size: 20}
personal: {hold_back: 0.25, models: true, clients: 200}
arms: # rates and clips from `python benchmarks/tune.py scenario=disparate_impact_writers data.path=...`
  none: {algorithm.lr: 0.25}
  epsilon-8: {privacy: {name: central, epsilon: 8, clip: 1.0}, algorithm.lr: 0.25}
  epsilon-2: {privacy: {name: central, epsilon: 2, clip: 1.0}, algorithm.lr: 0.125}
