# Curious: reads which tokens a client used out of the gradient of an embedding.
_target_: fedpriv.behaviors.tokens.TokenReader
