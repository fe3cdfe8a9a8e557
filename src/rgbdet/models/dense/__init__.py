"""The parts of `DenseVoteNet`, the bundled model, in which every seed votes for a whole box."""
