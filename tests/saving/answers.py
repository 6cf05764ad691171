"""What a saved object answers about a task, as named arrays."""

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

import skmeta


def answers(saved, task):
    if isinstance(saved, skmeta.PretrainedEncoder):
        return {"commit": list(saved.weights_.encode())}
    if isinstance(saved, skmeta.GainCertificate):
        return {"values": [saved.value, saved.measured_gain, saved.n_tasks]}
    X, y = task
    if isinstance(saved, skmeta.Monitor):
        return {"evidence": saved.update(X, y).evidence_}
    if isinstance(saved, torch.nn.Module):
        return {"outputs": saved(torch.tensor(X)).detach().numpy()}
    if isinstance(saved, skmeta.MetaPrior):
        return _of_model(skmeta.PACBayesClassifier(saved).fit(X, y), X)
    if isinstance(saved, skmeta.GroupedClassifier | skmeta.GroupedRegressor):
        X = pd.DataFrame(X)
        before = _of_model(saved, X) | {"later rows": saved.certify(X, y).value}
        return before | {"after more rows": _of_model(saved.partial_fit(X, y), X)["outputs"]}
    if isinstance(saved, skmeta.PACBayesClassifier | skmeta.PACBayesRegressor):
        return _of_model(saved, X) | {"test rows": saved.certify(X[12:], y[12:]).value}
    return _of_model(skmeta.adapt(saved, X, y), X)


def _of_model(model, X):
    last = model[-1] if isinstance(model, Pipeline) else model
    outputs = model.predict_interval(X) if is_regressor(model) else model.predict_proba(X)
    return {"outputs": np.asarray(outputs), "certificate": last.certified_bound_}
