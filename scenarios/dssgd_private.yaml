about:
  title: What does a per-parameter budget add up to?
  question: How large is the total epsilon at which selective sharing with noise learns more than a participant alone?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: Each arm's bound is the best of 0.001, 0.004 and 0.016 on validation data.
data: mnist5k
clients: 100
rounds: 10
model: {name: mlp, hidden: [64]}
algorithm: {name: dssgd, lr: 0.25, batch_size: 32, upload: 0.1, selection: threshold}
arms:
  no-noise: {algorithm.bound: 0.004}
  per-parameter-100: {privacy: sparse_vector, privacy.per_parameter: 100, algorithm.bound: 0.016}
  per-parameter-10: {privacy: sparse_vector, privacy.per_parameter: 10, algorithm.bound: 0.004}
  per-parameter-1: {privacy: sparse_vector, privacy.per_parameter: 1, algorithm.bound: 0.004}
  per-parameter-0.1: {privacy: sparse_vector, privacy.per_parameter: 0.1, algorithm.bound: 0.004}
  total-8: {privacy: sparse_vector, privacy.epsilon: 8, algorithm.bound: 0.016}
  standalone: {clients: 1, partition.records: 40, algorithm: fedavg, algorithm.epochs: 5}
