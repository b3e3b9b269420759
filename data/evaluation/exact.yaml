# Exact metrics with bootstrap intervals and a membership audit. The export has no privacy guarantee, and says so.
task: predictions
input:
  path: logistic.csv
  target_column: saw_doctor
  prediction_column: prediction
  unit_column: person
  split_column: split
  slice_columns: [sex]
  slices:
    age_band: CASE WHEN age < 18 THEN 'child' ELSE 'adult' END
uncertainty: {enabled: true}
release:
  schema_version: release-policy/v1
  id: doctor-visits-exact
  enabled: true
  slices: {sex: [female, male]}
