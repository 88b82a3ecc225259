about:
  title: Who can tell that a record was trained on?
  question: What does a client or the server gain by raising its targets' loss, and which placement of the noise stops it?
  needs: nothing; its data comes with the install
  takes: about 2 minutes
  note: >-
    Under DP the unit is one record, as four users are too few to hide among. Central and distributed DP allow only
    FedSGD at that unit, so those arms compare with the sgd arms. Central DP does not protect against the server,
    and against nobody once the server aims an ascent by the updates that it saw.
    Each arm's clip and learning rate were tuned on validation data with equal effort, and with no attack.
data: mnist5k
clients: 4
rounds: 16
model: {name: mlp, hidden: [64]}
algorithm: {name: fedsgd, lr: 0.125}
privacy: {unit: instance, epsilon: 2}
client.targets: 300
server.targets: 300
arms: # rates and clips from `python benchmarks/tune.py scenario=gradient_ascent`
  avg-passive: {algorithm: fedavg, client: passive_membership, server: membership}
  avg-client-ascent: {algorithm: fedavg, client: gradient_ascent}
  avg-server-ascent: {algorithm: fedavg, server: membership, server.ascent: true}
  avg-server-isolate: {algorithm: fedavg, server: membership, server.isolate: true}
  avg-server-both: {algorithm: fedavg, server: membership, server.ascent: true, server.isolate: true}
  sgd-passive: {client: passive_membership, server: membership}
  sgd-client-ascent: {client: gradient_ascent}
  sgd-server-ascent: {server: membership, server.ascent: true}
  local-passive: {privacy: {name: local, clip: 0.25}, algorithm.lr: 16.0, client: passive_membership, server: membership}
  local-client-ascent: {privacy: {name: local, clip: 0.25}, algorithm.lr: 16.0, client: gradient_ascent}
  local-server-ascent: {privacy: {name: local, clip: 0.25}, algorithm.lr: 16.0, server: membership, server.ascent: true}
  central-passive: {privacy: {name: central, clip: 4.0}, algorithm.lr: 0.5, client: passive_membership, server: membership}
  central-client-ascent: {privacy: {name: central, clip: 4.0}, algorithm.lr: 0.5, client: gradient_ascent}
  central-server-ascent: {privacy: {name: central, clip: 4.0}, algorithm.lr: 0.5, server: membership, server.ascent: true}
  distributed-passive: {privacy: {name: distributed, clip: 4.0}, algorithm.lr: 0.5, client: passive_membership, server: membership}
  distributed-client-ascent: {privacy: {name: distributed, clip: 4.0}, algorithm.lr: 0.5, client: gradient_ascent}
  distributed-server-ascent: {privacy: {name: distributed, clip: 4.0}, algorithm.lr: 0.5, server: membership, server.ascent: true}
