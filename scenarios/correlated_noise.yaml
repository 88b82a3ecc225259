about:
  title: Does correlated noise pay?
  question: When the cohorts are no secret, how much accuracy does correlated noise win back at the same epsilon?
  needs: >-
    an npz of images, as data.path=FILE, with the arrays x_train, y_train, user_train, x_test and y_test. It was tuned
    for MNIST with QMNIST's writers as users, a file that you must build
  takes: under a minute
  note: >-
    Each writer is a client. The arm with secret cohorts makes a stronger assumption than the others.
    Each arm's clip and learning rate were tuned on validation data of MNIST's writers with equal effort.
data: npz
partition: natural
cohort: 11
rounds: 196
model: linear
algorithm: {name: fedsgd, server_lr: 0.03125} # cohorts this small need short steps
privacy: {name: central, epsilon: 4}
repeats: 3
arms: # rates and clips from `python benchmarks/tune.py scenario=correlated_noise data.path=...`
  independent: {privacy.cohorts: public, privacy.clip: 4.0, algorithm.lr: 0.0625}
  correlated: {privacy.correlated: true, privacy.clip: 0.25, algorithm.lr: 2.0}
  secret-cohorts: {privacy.cohorts: secret, privacy.clip: 0.25, algorithm.lr: 4.0}
