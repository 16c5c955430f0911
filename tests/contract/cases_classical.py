import jaxbasics as jb
from tests.contract.case import Case

K = {"k": [2, 3, 4]}

CASES = [
    Case(jb.KNeighborsClassifier(), {"k": [1, 4, 9]}, outputs=3),
    Case(jb.KNeighborsRegressor(distance="l1", weights="distance"), {"k": [1, 4, 9]}),
    Case(jb.KMeans(3), K),
    Case(jb.AgglomerativeClustering(3), K),
    Case(jb.PCA(2, whiten=True), {"k": [1, 2, 3]}),
    Case(jb.KernelDensity(), {"bandwidth": [0.3, 1.0, 3.0]}),
    Case(jb.GaussianMixture(3, covariance="diagonal"), {"k": [1, 3]}),
]
