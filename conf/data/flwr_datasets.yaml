# A data set of Flower Datasets, by its name or folder in data.path; needs the datasets extra.
_target_: fedpriv.data.FlowerData
