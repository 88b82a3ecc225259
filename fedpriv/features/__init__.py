"""Fixed public features: they replace each image by a row of numbers that depends on that image alone."""

from fedpriv.features.backbone import Backbone
from fedpriv.features.base import Extracted, FeatureChoice, NoFeatures
from fedpriv.features.scattering import Scattering

__all__ = ["Backbone", "Extracted", "FeatureChoice", "NoFeatures", "Scattering"]
