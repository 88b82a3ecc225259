from fedpriv.privacy.discrete import DiscreteChannel as SkellamChannel

__all__ = ["SkellamChannel"]
