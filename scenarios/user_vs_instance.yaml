about:
  title: Does a guarantee for each record hide a user?
  question: The server has one record of each user, and sees only secure sums. Can it tell who took part?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: >-
    Each user holds 16 records: different digits in the varied arms, and noisy copies of one digit in the alike arms.
    Alike records all pull the same way, and instance-level DP hides only one of them.
    Each arm's clip and learning rate were tuned on validation data with equal effort.
data: {name: alike_digits, users: 200, records: 16}
partition: natural
rounds: 20
model: {name: mlp, hidden: [16]}
algorithm: fedsgd
secure_aggregation: ideal
privacy.epsilon: 1
server: {name: membership, unit: user, known: 1, targets: 200}
arms: # rates and clips from `python benchmarks/tune.py scenario=user_vs_instance`
  varied-none: {data.originals: 16, privacy: none, algorithm.lr: 0.125}
  varied-instance: {data.originals: 16, privacy: {name: distributed, unit: instance, clip: 1.0}, algorithm.lr: 4.0}
  alike-none: {privacy: none, algorithm.lr: 0.125}
  alike-instance: {privacy: {name: distributed, unit: instance, clip: 1.0}, algorithm.lr: 4.0}
  alike-user: {privacy: {name: distributed, unit: user, clip: 1.0}, algorithm.lr: 0.25}
