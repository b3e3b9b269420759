"""Fit two small models on the health panel, and write their predictions. Run it from this folder."""

import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

panel = pl.read_csv("../health/rand_hie.csv").sort("person", "year").filter(pl.col("year") <= 2, pl.col("site") <= 3)
panel = panel.with_columns(
    sample_id=pl.int_range(1, pl.len() + 1),
    saw_doctor=(pl.col("doctor_visits") > 0).cast(pl.Int8),
    split=pl.when(pl.col("person").rank("dense") % 2 == 0).then(pl.lit("train")).otherwise(pl.lit("test")),
)
features = panel.select("age", "sex", "family_size", "income", "health", "plan").to_dummies(["sex", "health", "plan"])
is_train = panel["split"] == "train"
models = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": RandomForestClassifier(random_state=0),
}
for name, model in models.items():
    model.fit(features.filter(is_train).to_numpy(), panel["saw_doctor"].filter(is_train).to_numpy())
    prediction = model.predict_proba(features.to_numpy())[:, 1].round(4)
    columns = panel.select("sample_id", "person", "sex", "age", "split", "saw_doctor", prediction=prediction)
    columns.write_csv(f"{name}.csv")
