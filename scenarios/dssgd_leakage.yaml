about:
  title: Does sharing less hide anything?
  question: Participants upload only a fraction of their changes. Can the server still tell who holds a record, or rebuild it?
  needs: nothing; its data comes with the install
  takes: about a minute
  note: >-
    The members arms have 10 clients of 400 records. In the read and steal arms 10 clients hold 4 records each and take
    one turn, so their accuracy means nothing. The sparse vector has Shokri and Shmatikov's bound, threshold and budgets
    for each parameter, which add up to a total that promises nothing. Rates are not tuned here.
data: mnist5k
clients: 10
rounds: 1
model: {name: mlp, hidden: [64]}
algorithm: {name: dssgd, upload: 0.1}
arms:
  members-1: &members {rounds: 3, server: {name: membership, victims: 2, targets: 600}, algorithm.upload: 1}
  members-0.1: {<<: *members, algorithm.upload: 0.1}
  members-0.01: {<<: *members, algorithm.upload: 0.01}
  members-0.001: {<<: *members, algorithm.upload: 0.001}
  members-private-100: {<<: *members, algorithm.upload: 0.1, privacy: {name: sparse_vector, per_parameter: 100}}
  members-private-10: {<<: *members, algorithm.upload: 0.1, privacy: {name: sparse_vector, per_parameter: 10}}
  members-private-1: {<<: *members, algorithm.upload: 0.1, privacy: {name: sparse_vector, per_parameter: 1}}
  members-private-0.1: {<<: *members, algorithm.upload: 0.1, privacy: {name: sparse_vector, per_parameter: 0.1}}
  read-1: &read {partition.records: 4, server: {name: readout, victims: 10}, algorithm.upload: 1}
  read-0.1: {<<: *read, algorithm.upload: 0.1}
  read-0.01: {<<: *read, algorithm.upload: 0.01}
  read-0.001: {<<: *read, algorithm.upload: 0.001}
  steal-0.1: &steal {partition.records: 4, server: {name: imprint, victims: 10}}
  steal-private-100: {<<: *steal, privacy: {name: sparse_vector, per_parameter: 100}}
  steal-private-10: {<<: *steal, privacy: {name: sparse_vector, per_parameter: 10}}
  steal-private-1: {<<: *steal, privacy: {name: sparse_vector, per_parameter: 1}}
