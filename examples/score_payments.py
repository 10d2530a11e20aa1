"""Trains a fraud model on a training set of the shop, and scores its live payments with the same features.

In the shop's folder, after `lakehouse demo`, `lakehouse demo --live` and with `lakehouse stream payments` running:

    python examples/score_payments.py

It needs scikit-learn. The shop has no fraud, so the labels are made up by a rule with some noise.
"""

import argparse
import datetime
import json
import time
import uuid

from confluent_kafka import Consumer
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from lakehouse_orchestration import connect
from lakehouse_orchestration.sources.kafka_settings import client_config
from lakehouse_orchestration.storage.project import load_project

FEATURES, TRAINING_SET = "card_activity", "fraud_example"
INPUTS = ["amount", "payments_1h", "payments_24h", "amount_24h", "usual_amount", "countries_7d", "devices_7d"]
IS_FRAUD = "amount > 200 AND abs(hash(id)) % 3 = 0 OR abs(hash(id)) % 50 = 1"


def inputs(values):
    return [float(values[name] or 0) for name in INPUTS]


def train(lake):
    """On the older payments. The newer ones say how good the model is."""
    if (load_project().storage / "training" / TRAINING_SET).exists():
        rows = lake.table(f"training.{TRAINING_SET}")
    else:
        # Payments keep coming, and the newest may not be in the version of silver that the training set pins.
        settled = lake.table("silver.payments").where("paid_at < now() - interval 1 minute")
        labels = settled.selectExpr("card", "paid_at AS scored_at", f"{IS_FRAUD} AS is_fraud")
        rows = lake.build_training_set(TRAINING_SET, labels=labels, features=FEATURES, label_time="scored_at")
    rows = rows.orderBy("scored_at").collect()
    x, y, cut = list(map(inputs, rows)), [row["is_fraud"] for row in rows], len(rows) * 3 // 4
    model = RandomForestClassifier(min_samples_leaf=10, random_state=1).fit(x[:cut], y[:cut])
    quality = roc_auc_score(y[cut:], model.predict_proba(x[cut:])[:, 1])
    print(f"Trained on {cut:,} payments. On the {len(rows) - cut:,} after them, the AUC is {quality:.2f}.", flush=True)
    return model


def new_payments():
    consumer = Consumer(client_config(load_project()) | {"group.id": f"scoring-{uuid.uuid4()}"})
    consumer.subscribe(["shop.public.payments"])
    while True:
        if (message := consumer.poll(1)) and message.value() and not message.error():
            yield json.loads(message.value())["after"]


def features_with(lake, payment):
    """In training a payment is among its own features, so this waits for the store to have it, for up to 5 s."""
    deadline, paid_at = time.monotonic() + 5, datetime.datetime.fromisoformat(payment["paid_at"])
    while True:
        (answer,) = lake.features(FEATURES, [payment["card"]])
        if (answer.found and answer.values["paid_at"] >= paid_at) or time.monotonic() > deadline:
            return answer
        time.sleep(0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--payments", type=int, default=20, help="how many to score")
    count = parser.parse_args().payments
    with connect() as lake:
        model = train(lake)
        for _, payment in zip(range(count), new_payments(), strict=False):
            answer = features_with(lake, payment)
            risk = f"risk {model.predict_proba([inputs(answer.values)])[0, 1]:.0%}" if answer.found else "unknown card"
            print(f"payment {payment['id']} by {payment['card']}: {risk}; features {answer.age_seconds:.1f} s old")


if __name__ == "__main__":
    main()
