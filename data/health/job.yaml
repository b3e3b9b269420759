# Do people use less care when they pay part of the bill?
dataset: dataset.yaml
budget: {epsilon: 2, delta: 1e-6}

queries:
  people_by_site: >-
    SELECT site, COUNT(DISTINCT person) AS people
    FROM health GROUP BY site
  visits_by_plan: >-
    SELECT plan, COUNT(*) AS person_years, AVG(doctor_visits) AS mean_visits
    FROM health GROUP BY plan
  spending_by_cost_sharing: >-
    SELECT cost_sharing, AVG(medical_spending) AS mean_spending
    FROM health GROUP BY cost_sharing
  visits_by_age_and_sex: >-
    SELECT age_band, sex, SUM(doctor_visits) AS visits
    FROM health GROUP BY ALL

release:
  schema_version: release-policy/v1
  id: rand-hie-demo
  enabled: true
  require_privacy_audit: false
  include_input_schema: true
