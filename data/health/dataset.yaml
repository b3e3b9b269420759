# Everything here is public. The bounds come from the study's design or are round caps, never the data's extremes.
name: health
source: rand_hie.csv
unit: person
contribution: {max_rows: 5}   # one row a year, for at most five years
budget: {epsilon: 10, delta: 1e-5}

columns:
  year: {type: int, bounds: [1, 5]}
  site: {type: int, bounds: [1, 6]}
  plan:
    values: [free care, 25% coinsurance, 50% coinsurance, 95% coinsurance, individual deductible]
  age: {type: int, bounds: [0, 67]}   # the study enrolled people under 62
  sex: {values: [female, male]}
  family_size: {type: int, bounds: [1, 12]}
  income: {type: float, bounds: [0, 30000]}
  health: {values: [excellent, good, fair, poor]}
  doctor_visits: {type: int, bounds: [0, 24]}   # up to two a month
  admissions: {type: int, bounds: [0, 4]}
  drug_spending: {type: float, bounds: [0, 250]}
  medical_spending: {type: float, bounds: [0, 2500]}

slices:
  age_band: CASE WHEN age < 18 THEN '0-17' WHEN age < 45 THEN '18-44' WHEN age >= 45 THEN '45 and over' END
  cost_sharing: plan <> 'free care'
  admitted: admissions > 0
