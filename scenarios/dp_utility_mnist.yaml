about:
  title: Instance-level DP on MNIST
  question: How accurate can a model of the digits be at each epsilon, with no outside data?
  needs: all of MNIST, which is downloaded once, or read from data.path=FOLDER
  takes: about 3 minutes
  note: The rounds, batches, clip and learning rates were chosen on validation data.
data: mnist
features: scattering
clients: 10
rounds: 240
repeats: 3
model: linear
algorithm: {name: fedsgd, batch_size: 750, optimizer: momentum, average: 0.9}
privacy: {name: central, unit: instance, delta: 1.0e-5, clip: 1.0}
arms:
  epsilon-0.5:
    {privacy.epsilon: 0.5, rounds: 120, algorithm.batch_size: 500, algorithm.lr: 0.25, remark: 'Abadi et al.: 90%'}
  epsilon-2: {privacy.epsilon: 2, algorithm.lr: 0.35, remark: 'Abadi et al.: 95%'}
  epsilon-8: {privacy.epsilon: 8, algorithm.lr: 1.0, remark: 'Abadi et al.: 97%'}
