"""Pipeline steps: pure estimators whose output is new features.

scalers.py       `StandardScaler` and `MinMaxScaler`; read this first
step.py          their base class. A new step subclasses it, and writes `_learn` and `apply`
imputer.py       `Imputer`, the one step that takes NaN
pca.py           `PCA`, and its derivative
polynomial.py    `PolynomialFeatures`: all products of columns
interactions.py  `Interactions`: products of only the strongest columns
splines.py       `SplineFeatures`: a smooth curve for each column
selection.py     the `columns` setting of `Interactions` and `SplineFeatures`
requests.py      `TextFeatures` and `DateFeatures`, which a verb carries out as it reads a frame
pipeline.py      `Pipeline`: steps and a model as one estimator
batching.py      a batch of candidates on one fold, with the steps fitted once for all of them
"""
