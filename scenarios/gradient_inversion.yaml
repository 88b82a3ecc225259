about:
  title: What does one gradient give away?
  question: The server follows the protocol, and searches for the images behind a gradient. How well does it do as batches grow and the model learns?
  needs: nothing; its data comes with the install
  takes: a few minutes
data: mnist5k
clients: 100
cohort: 50
model: lenet
algorithm: {name: fedsgd, lr: 0.02, optimizer: momentum}
server: {name: inversion, victims: 6}
arms:
  untrained-1: {algorithm.batch_size: 1, rounds: 1, server.rounds: [1]}
  untrained-4: {algorithm.batch_size: 4, rounds: 1, server.rounds: [1]}
  untrained-16: {algorithm.batch_size: 16, rounds: 1, server.rounds: [1]}
  trained-1: {algorithm.batch_size: 1, rounds: 100, server.rounds: [100]}
  trained-4: {algorithm.batch_size: 4, rounds: 100, server.rounds: [100]}
  trained-16: {algorithm.batch_size: 16, rounds: 100, server.rounds: [100]}
