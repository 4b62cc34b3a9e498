"""The training losses of `boost`. Importing this package loads numba."""

from foldwise.competition.losses import NativeLoss
from foldwise.models.learners.boost_losses.base import BoostLoss
from foldwise.models.learners.boost_losses.counts import TweedieLoss
from foldwise.models.learners.boost_losses.pointwise import QuantileLoss, StandardLoss
from foldwise.models.learners.boost_losses.ranking import LambdaRankLoss
from foldwise.models.learners.boost_losses.survival import AftLoss, CoxLoss

# By `Job.native_loss`.
BOOST_LOSSES: dict[NativeLoss | None, type[BoostLoss]] = {
    None: StandardLoss,
    "quantile": QuantileLoss,
    "lambdarank": LambdaRankLoss,
    "cox": CoxLoss,
    "aft": AftLoss,
}

__all__ = ["BOOST_LOSSES", "BoostLoss", "TweedieLoss"]
