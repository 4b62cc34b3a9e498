"""The built-in learners. Listing one here enrols it in the contract tests and the reference."""

from foldwise.config import Registry

LEARNERS = Registry(
    __name__,
    constant="constant.Constant",
    lightgbm="lightgbm.LightGbm",
    boost="boost.Boost",
    catboost="boosting.CatBoost",
    xgboost="boosting.XgBoost",
    decision_tree="forests.DecisionTree",
    random_forest="forests.RandomForest",
    extra_trees="forests.ExtraTrees",
    adaboost="forests.AdaBoost",
    logistic="linear.Logistic",
    ridge="linear.Ridge",
    linear_svm="svm.LinearSvm",
    kernel_svm="svm.KernelSvm",
    knn="density.Knn",
    naive_bayes="density.NaiveBayes",
    multinomial_nb="counting.MultinomialNb",
    complement_nb="counting.ComplementNb",
    nb_logistic="counting.NbLogistic",
    pnn="density.Pnn",
    mlp="mlp.Mlp",
    ftrl="ftrl.Ftrl",
    fm="embedding.Fm",
    ffm="embedding.Ffm",
    sparse_mlp="embedding.SparseMlp",
    vw="vw.VowpalWabbit",
)
