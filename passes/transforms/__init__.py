"""Respell Fourier, cosine and dense transforms so that fewer of their steps need an exchange."""

from shardwright.rewrite.driver import pattern_group

pattern_group("sw-transforms", __doc__, saves_traffic=True)
# It runs later, since the transforms that it leaves are parts of one, whose modes may look few.
pattern_group(
    "sw-spectra",
    "Shift, pad and crop the dimensions of a Fourier transform where that sends nothing.",
    saves_traffic=True,
)
