about:
  title: Instance-level DP on Fashion-MNIST
  question: How much accuracy does epsilon 3 cost on pictures of clothes, with no outside data?
  needs: all of Fashion-MNIST, which is downloaded once, or read from data.path=FOLDER
  takes: about 2 minutes
  note: The clip and learning rates were chosen on validation data, with fewer trials for the arm without privacy.
data: fashion_mnist
features: scattering
clients: 10
rounds: 240
repeats: 3
model: linear
algorithm: {name: fedsgd, batch_size: 500, optimizer: momentum, average: 0.95}
privacy: {name: central, unit: instance, delta: 1.0e-5}
arms:
  no-privacy: {privacy: none, algorithm.lr: 0.03}
  epsilon-3: {privacy.epsilon: 3, privacy.clip: 1.0, algorithm.lr: 0.5, remark: 'Tramer and Boneh: 89.7%'}
