"""What the two-stage classifier is compared with: random forests, and a linear probe."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from msfd_jax.data.examples import Examples
from msfd_jax.models.two_stage import shrink
from msfd_jax.training import features, scoring
from msfd_jax.training.session import Session

TREES = 200


def score_baselines(session: Session, scored: Examples) -> dict[str, np.ndarray]:
    """Each baseline's probabilities for `scored`. Those on features learn from every view."""
    dataset, mesh = session.dataset, session.mesh
    stored = session.features.train.pixels(np.arange(len(dataset.train)))
    views = stored.shape[1]
    known = stored.reshape(-1, stored.shape[2]), dataset.train.labels.repeat(views)
    student = session.networks["student"], session.variables["student"]
    unknown = features.extract(*student, scored, 1, dataset, mesh).values[:, 0]

    def pixels(examples: Examples) -> np.ndarray:
        shrunk = scoring.compute(lambda _, x: shrink(dataset.preprocessing.scale(x)), {}, examples, mesh)
        return shrunk.reshape(len(examples), -1)

    def forest(share: float) -> RandomForestClassifier:
        return RandomForestClassifier(TREES, max_samples=share, n_jobs=-1, random_state=session.config.seed)

    # An image's views together weigh as one example, so their number leaves the penalty's strength as it is.
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(*known, logisticregression__sample_weight=np.full(len(known[1]), 1 / views))
    on_pixels = forest(1.0).fit(pixels(dataset.train), dataset.train.labels)
    return {
        "linear_probe": probe.predict_proba(unknown),
        "forest_on_features": forest(1 / views).fit(*known).predict_proba(unknown),
        "forest_on_pixels": on_pixels.predict_proba(pixels(scored)),
    }
