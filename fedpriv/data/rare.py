from fedpriv.data.partitions import RareClass as RareClass
