"""What the two-stage classifier is compared with: random forests, and a linear probe."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from msfd_jax.training.methods import Source
from msfd_jax.training.session import Session

TREES = 200


def score_baselines(session: Session, split: str) -> dict[str, np.ndarray]:
    """Each baseline's probabilities for `split`. Those on features learn from every view."""

    def stored(source: Source, split: str) -> np.ndarray:
        samples = getattr(session.inputs(source), split)
        return samples.pixels(np.arange(len(samples)))

    def pixels(split: str) -> np.ndarray:
        thumbnails = stored("thumbnails", split)
        return thumbnails.reshape(len(thumbnails), -1)

    features, labels = stored("features", "train"), session.dataset.train.labels
    views, unknown = features.shape[1], stored("features", split)[:, 0]
    known = features.reshape(-1, features.shape[2]), labels.repeat(views)

    def forest(share: float) -> RandomForestClassifier:
        return RandomForestClassifier(TREES, max_samples=share, n_jobs=-1, random_state=session.config.seed)

    # An image's views together weigh as one example, so their number leaves the penalty's strength as it is.
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(*known, logisticregression__sample_weight=np.full(len(known[1]), 1 / views))
    on_pixels = forest(1.0).fit(pixels("train"), labels)
    return {
        "linear_probe": probe.predict_proba(unknown),
        "forest_on_features": forest(1 / views).fit(*known).predict_proba(unknown),
        "forest_on_pixels": on_pixels.predict_proba(pixels(split)),
    }
