# The forest has memorised its training rows. The audit finds that, so the gate blocks the export and the run exits 1.
task: predictions
input:
  path: forest.csv
  target_column: saw_doctor
  prediction_column: prediction
  unit_column: person
  split_column: split
release:
  schema_version: release-policy/v1
  id: doctor-visits-forest
  enabled: true
  require_privacy_audit: false   # waiving the audit does not override one that failed
