about:
  title: Which placement suits this table?
  question: A few institutions train one model on their rows. Where should the noise go, what does each choice cost, and what gets out without it?
  needs: >-
    your table, as data.path=FILE data.label=COLUMN. Add data.site=COLUMN if it says who holds each row, and
    data.user=COLUMN if a person can have several rows. To predict a number and not a class, add server=membership
  takes: a few minutes
  note: >-
    Each site is a client; with no site column, the rows are dealt at random. Epsilon protects one row. Where a column
    names the person, each gives one row, so it protects a person. The test rows are public and not protected.
    Each class counts alike in training, so compare balanced accuracy where one is rare. The clips and learning rates
    were tuned on other tables with equal effort for each arm, and not on this one.
data: {name: csv, balance_classes: true}
partition: sites
rounds: 200
repeats: 3
model: {name: mlp, hidden: [128]}
# Adam's steps do not depend on the scale of the gradients or of the noise, so one rate suits small and large tables.
algorithm: {name: fedsgd, batch_size: 64, optimizer: adam, average: 0.9}
privacy: {unit: instance, epsilon: 2, clip: 4.0}
server: {name: imprint, rounds: [1, 2, 3]}
observer: {name: lira, shadows: 8}
# Each arm had four trials of rate and clip on data.validation=0.3. These had the best mean balanced accuracy over
# UCI Adult, 6,000 of its rows with 12% positives, and scikit-learn's diabetes and breast cancer tables.
arms:
  none: {privacy: none, algorithm.lr: 0.003}
  secure-sum-only: {privacy: none, secure_aggregation: ideal, algorithm.lr: 0.003}
  central: {privacy: central, algorithm.lr: 0.003}
  distributed: {privacy: distributed, algorithm.lr: 0.003}
  local: {privacy: local, algorithm.lr: 0.01}
