from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp


@parametrize_with_checks([fp.ConstantClassifier(), fp.ConstantClassifier(smoothing=0.1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
