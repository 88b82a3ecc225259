about: {}
seed: 0
repeats: 1
arms:
  central:
    data:
      name: npz
      path: data.npz
      validation: 0.0
      mean: null
      std: null
    partition:
      name: iid
    clients: 24
    cohort: null
    rounds: 2
    model:
      name: mlp
      hidden:
      - 6
      activation: relu
    algorithm:
      name: fedsgd
      lr: 0.1
      server_lr: 1.0
      optimizer: sgd
      optimizer_options: {}
      batch_size: null
    privacy:
      name: central
      unit: user
      epsilon: null
      noise_multiplier: null
      delta: null
      clip: 1.0
    secure_aggregation: auto
    defense:
      name: none
    server:
      name: readout
      victims:
      - 4
      - 6
      rounds: 2
      known_labels: false
    client:
      name: honest
    observer:
      name: none
    record:
      rounds: 2
      clients:
      - 4
      - 6
    runtime: local
    nodes: 1
    device: auto
    eval_every: null
    federation_seed: null
