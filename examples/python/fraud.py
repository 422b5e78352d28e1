"""From labels to a point-in-time training set, a model, a plot, and the same model scoring live."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import PrecisionRecallDisplay, average_precision_score

import samestream

HERE = Path(__file__).parent
FEATURES = ["amount", "payments_10m", "amount_to_mean"]
START, TESTED_FROM, LIVE_FROM = (pd.Timestamp("2025-03-01") + pd.Timedelta(days=days) for days in (0, 20, 28))


def invent_payments(count: int = 20_000, cards: int = 300, thefts: int = 150) -> pd.DataFrame:
    """Each card has its usual amount. A thief pays four times within minutes, and rather more."""
    rng = np.random.default_rng(1)
    card = np.concatenate([rng.integers(cards, size=count), rng.integers(cards, size=thefts).repeat(4)])
    is_fraud = np.arange(len(card)) >= count
    seconds = np.concatenate([rng.integers(30 * 86_400, size=count), rng.integers(30 * 86_400, size=thefts).repeat(4)])
    seconds += is_fraud * rng.integers(900, size=len(card))
    amount = rng.lognormal(3, 1, cards)[card] * rng.lognormal(1.2 * is_fraud, 0.6)
    columns = {"card_id": [f"card {each}" for each in card], "amount": amount.round(2), "is_fraud": is_fraud}
    payments = pd.DataFrame(columns | {"ts": START + pd.to_timedelta(seconds, unit="s")}).sort_values("ts")
    return payments.assign(payment_id=range(len(payments)))


def train(history: pd.DataFrame, labels: pd.DataFrame, plot: Path) -> RandomForestClassifier:
    rows = samestream.replay(HERE / "training.sql", {"payments": history, "labels": labels}).to_pandas()
    print(rows.head(), end="\n\n")
    past, later = rows[rows.ts < TESTED_FROM], rows[rows.ts >= TESTED_FROM]
    # Trees give a row the same bits in any batch, which a product of matrices may not.
    model = RandomForestClassifier(20, min_samples_leaf=5, random_state=1).fit(past[FEATURES].values, past.is_fraud)
    scores = model.predict_proba(later[FEATURES].values)[:, 1]
    figure = Figure()
    PrecisionRecallDisplay.from_predictions(later.is_fraud, scores, name="the following week", ax=figure.subplots())
    figure.savefig(plot)
    print(f"Average precision in the following week: {average_precision_score(later.is_fraud, scores):.2f}; see {plot}")
    return model


def score_live(model: RandomForestClassifier, payments: pd.DataFrame, work: Path) -> samestream.Verdict:
    @samestream.function([pa.float64()] * len(FEATURES), pa.float64(), version=1)
    def fraud_score(*features: pa.Array) -> pa.Array:
        return pa.array(model.predict_proba(np.column_stack(features))[:, 1])

    job, state, variables = HERE / "scoring.sql", work / "state", {"WORK": work}
    (work / "arriving").mkdir()
    # The history comes first, so that the frames are full when the new payments arrive.
    for name, part in (("history", payments[payments.ts < LIVE_FROM]), ("new", payments[payments.ts >= LIVE_FROM])):
        part.to_json(work / "arriving" / f"{name}.jsonl", orient="records", lines=True, date_format="iso")
        # Without `until`, it would go on watching.
        samestream.run(job, state, functions=[fraud_score], variables=variables, until="caught-up")
    scores = pd.read_parquet(work / "scores")
    print("\nThe riskiest new payments:", scores[scores.ts >= LIVE_FROM].nlargest(5, "score"), sep="\n")
    return samestream.verify(job, state, functions=[fraud_score], variables=variables)


def main() -> None:
    invented = invent_payments()
    payments = invented.drop(columns="is_fraud")
    labels = invented.loc[invented.ts < LIVE_FROM, ["card_id", "ts", "is_fraud"]]
    model = train(payments[payments.ts < LIVE_FROM], labels, Path("precision.png"))
    with tempfile.TemporaryDirectory() as work:
        verdict = score_live(model, payments, Path(work))
    print("\nLive scores beside a replay's:", verdict)
    sys.exit(0 if verdict else 1)


if __name__ == "__main__":
    main()
