# Differentially private metrics. The unit, the labels and the budget come from the dataset file.
task: predictions
input:
  target_column: saw_doctor
  prediction_column: prediction
  slice_columns: [sex]
privacy: {mode: dp, dataset: dataset.yaml, epsilon: 2}
release:
  schema_version: release-policy/v1
  id: doctor-visits-private
  enabled: true
  require_privacy_audit: false
  slices: {sex: [female, male]}
