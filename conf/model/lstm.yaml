# An LSTM that predicts the next token of a sequence.
_target_: fedpriv.models.Lstm
