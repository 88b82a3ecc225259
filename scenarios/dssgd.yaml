about:
  title: Distributed selective SGD
  question: How much accuracy do participants lose by uploading only a fraction of their changes?
  needs: all of MNIST, which is downloaded once, or read from data.path=FOLDER
  takes: about 7 minutes
  note: >-
    All arms share one learning rate, the better of 0.1 and 0.25 on validation data at uploads 0.1 and 0.01.
    Sharing less gives no guarantee of privacy.
data: mnist
clients: 100
rounds: 12
eval_every: 1
model: dssgd_cnn
algorithm: {name: dssgd, lr: 0.25, batch_size: 32}
arms:
  centralized: {clients: 1, algorithm: fedavg}
  upload-1: {algorithm.upload: 1}
  upload-0.1: {algorithm.upload: 0.1}
  upload-0.01: {algorithm.upload: 0.01}
  upload-0.001: {algorithm.upload: 0.001}
  standalone: {clients: 1, partition.records: 600, algorithm: fedavg, algorithm.epochs: 4}
