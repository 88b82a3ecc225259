about:
  title: Gradient, output or objective perturbation?
  question: At the same epsilon, which way to make logistic regression private keeps the most accuracy?
  needs: nothing; its data comes with the install
  takes: under a minute
  note: One party holds every record. Each arm's clip and learning rate were tuned on validation data with equal effort.
data: mnist5k
clients: 1
rounds: 1
repeats: 3
model: linear
privacy: {name: local, unit: instance}
arms: # rates and clips from `python benchmarks/tune.py scenario=convex_baselines`
  none: {privacy: none, algorithm: {name: fedsgd, lr: 0.25}, rounds: 50}
  gradient-0.5: {privacy.epsilon: 0.5, privacy.clip: 1.0, algorithm: {name: fedsgd, lr: 1.0}, rounds: 50}
  output-0.5: {privacy.epsilon: 0.5, privacy.clip: 1.0, algorithm: {name: output_perturbation, lr: 32.0}}
  objective-0.5: {privacy.epsilon: 0.5, privacy.clip: 1.0, algorithm: {name: objective_perturbation, lr: 256.0}}
  gradient-2: {privacy.epsilon: 2, privacy.clip: 4.0, algorithm: {name: fedsgd, lr: 0.5}, rounds: 50}
  output-2: {privacy.epsilon: 2, privacy.clip: 4.0, algorithm: {name: output_perturbation, lr: 16.0}}
  objective-2: {privacy.epsilon: 2, privacy.clip: 1.0, algorithm: {name: objective_perturbation, lr: 1024.0}}
  gradient-8: {privacy.epsilon: 8, privacy.clip: 1.0, algorithm: {name: fedsgd, lr: 8.0}, rounds: 50}
  output-8: {privacy.epsilon: 8, privacy.clip: 1.0, algorithm: {name: output_perturbation, lr: 2048.0}}
  objective-8: {privacy.epsilon: 8, privacy.clip: 1.0, algorithm: {name: objective_perturbation, lr: 2048.0}}
