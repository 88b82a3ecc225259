about:
  title: Instance-level DP on CIFAR-10
  question: How accurate can a model of photographs be at each epsilon, given a public pretrained network?
  needs: >-
    all of CIFAR-10, which is downloaded once, or read from data.path=FOLDER; the backbone extra; and one download of
    ResNet-18
  takes: about 5 minutes
  note: >-
    The features come from a ResNet-18 that was trained on ImageNet-1k, which the guarantee does not cover. Abadi et al.
    pretrained on CIFAR-100. Each arm's clip and learning rate were tuned on validation data with equal effort.
data: cifar10
features: {name: backbone, model: microsoft/resnet-18, size: 96, precision: bfloat16}
clients: 10
rounds: 240
repeats: 3
model: linear
algorithm: {name: fedsgd, batch_size: 500, optimizer: momentum, average: 0.95}
privacy: {name: central, unit: instance, delta: 1.0e-5}
arms: # rates and clips from `python benchmarks/tune.py scenario=dp_utility_cifar10`
  no-privacy: {privacy: none, algorithm.lr: 0.125}
  epsilon-2: {privacy.epsilon: 2, privacy.clip: 1.0, algorithm.lr: 0.5, remark: 'Abadi et al.: 67%'}
  epsilon-8: {privacy.epsilon: 8, privacy.clip: 1.0, algorithm.lr: 2.0, remark: 'Abadi et al.: 73%'}
