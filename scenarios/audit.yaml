about:
  title: Is the claimed epsilon true?
  question: How much of each claimed epsilon can canaries measure, and do they ever show more?
  needs: nothing; its data comes with the install
  takes: about 3 minutes
  note: The runs are short, so that they can be repeated many times. Nothing is tuned, and accuracy is beside the point.
data: mnist5k
clients: 100
rounds: 2
model: linear
algorithm: fedsgd
privacy.epsilon: 4
audit: canaries
arms:
  local-user: {privacy: {name: local, unit: user}}
  local-instance: {privacy: {name: local, unit: instance}}
  central-user: {privacy: {name: central, unit: user}}
  central-instance: {privacy: {name: central, unit: instance}}
  distributed-user: {privacy: {name: distributed, unit: user}}
  distributed-instance: {privacy: {name: distributed, unit: instance}}
