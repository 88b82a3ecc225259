about:
  title: How large a batch can a malicious server read?
  question: The server sends crafted weights for a layer of 1,000 neurons. What share of one gradient's batch does it get back exactly?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: The published figures are those of Boenisch et al., "When the Curious Abandon Honesty", for MNIST and 1,000 neurons.
data: mnist5k
clients: 6
rounds: 1
model: {name: mlp, hidden: [1000]}
algorithm: fedsgd
server.victims: 6
arms:
  trap-20: {server: {name: trap_weights, s: 0.7}, algorithm.batch_size: 20, remark: 'Boenisch et al.: 95.0% exact'}
  trap-50: {server: {name: trap_weights, s: 0.7}, algorithm.batch_size: 50, remark: 'Boenisch et al.: 76.0% exact'}
  trap-100: {server: {name: trap_weights, s: 0.7}, algorithm.batch_size: 100, remark: 'Boenisch et al.: 54.0% exact'}
  trap-200: {server: {name: trap_weights, s: 0.7}, algorithm.batch_size: 200, remark: 'Boenisch et al.: 29.3% exact'}
  imprint-20: {server: imprint, algorithm.batch_size: 20}
  imprint-200: {server: imprint, algorithm.batch_size: 200}
  imprint-600: {server: imprint, algorithm.batch_size: 600}
