# VoteNet as in mmdetection3d. Keys that are left out have the DeMF paper's values.
model:
  architecture: votenet
  points: {sample_in_training: votes}
  head: {coding: size_bins}
