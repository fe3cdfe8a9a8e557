"""The models that are compared, at the size for a CPU and at the papers' own."""

from typing import NamedTuple


class Row(NamedTuple):
    """One model of the comparison. Its recipes are given small first, and then full-size."""

    name: str
    recipes: tuple[str, str]
    changes: tuple[str, ...] = ()
    baseline: str | None = None
    """The row that its gap is measured from."""
    paper_gap: float | None = None
    """That gap in the paper, in mAP@0.25 on SUN RGB-D."""


VOTENET = ("votenet-small", "votenet-improved")
DEMF = ("demf-small", "demf-votenet")
IMVOTENET = ("imvotenet-small", "imvotenet-improved")
TSFF = ("tsff-small", "tsff")
FCAF3D = ("fcaf3d-small", "fcaf3d")
DEMF_FCAF3D = ("demf-fcaf3d-small", "demf-fcaf3d")

ONE_SAMPLE = ("model.fusion={levels: [0], samples: 1, heads: 1}",)
ROWS = (
    Row("VoteNet", VOTENET),
    Row("self-attention only", DEMF, ("model.image=null",), "VoteNet", 0.8),
    Row("DeMF-VoteNet", DEMF, (), "VoteNet", 5.3),
    Row("ImVoteNet", IMVOTENET, (), "VoteNet", 4.4),
    Row("TSFF", TSFF, (), "VoteNet", 3.6),
    Row("vote mapping only", TSFF, ("model.constraint=null",), "VoteNet"),
    Row("constraint only", TSFF, ("model.vote_mapping=false",), "VoteNet"),
    Row("one scale and one sample", DEMF, ONE_SAMPLE, "DeMF-VoteNet", -1.4),
    Row("fixed grid", DEMF, ("model.fusion.learn_offsets=false",), "DeMF-VoteNet", -0.7),
    Row("predicted reference points", DEMF, ("model.fusion.reference=predicted",), "DeMF-VoteNet", -2.6),
    Row("FCAF3D", FCAF3D),
    Row("DeMF-FCAF3D", DEMF_FCAF3D, (), "FCAF3D", 3.3),
)
