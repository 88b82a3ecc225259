from fedpriv.models.convolutional import TanhCnn as TanhCnn
