# The Flower Datasets partitioner named in partition.kind; needs the datasets extra.
_target_: fedpriv.data.FlowerPartition
