"""Views convert a frame into a learner's input. All encoding, imputation and scaling for learners happens here."""

from foldwise.features.views.base import View
from foldwise.features.views.hashed import Hashed, HashedView
from foldwise.features.views.matrix import MatrixView
from foldwise.features.views.table import Table, TableView

__all__ = ["Hashed", "HashedView", "MatrixView", "Table", "TableView", "View"]
