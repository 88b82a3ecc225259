about:
  title: How many bits does distributed DP need?
  question: At epsilon 2, how close to a trusted server do clients get that add the noise themselves, in a narrow ring?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: Cohorts are public in every arm. Each arm's clip and learning rate were tuned on validation data with equal effort.
data: mnist5k
clients: 2000
cohort: 200
rounds: 40
model: linear
algorithm: fedsgd
arms: # rates and clips from `python benchmarks/tune.py scenario=distributed_dp`
  central: {privacy: {name: central, cohorts: public, clip: 1.0}, algorithm.lr: 0.25}
  16-bits: {privacy: {name: distributed, bits: 16, clip: 1.0}, algorithm.lr: 0.25}
  16-bits-gaussian: {privacy: {name: distributed, bits: 16, noise: discrete_gaussian, clip: 4.0}, algorithm.lr: 0.0625}
  14-bits: {privacy: {name: distributed, bits: 14, clip: 4.0}, algorithm.lr: 0.0625}
  13-bits: {privacy: {name: distributed, bits: 13, clip: 1.0}, algorithm.lr: 0.25}
  12-bits: {privacy: {name: distributed, bits: 12, clip: 1.0}, algorithm.lr: 0.5}
