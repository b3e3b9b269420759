# The RAND health panel with no limit on a person's rows, some slices and a lookup table. Run a query with:
#   plb query sql/examples/dataset.yaml "$(cat sql/examples/margins.sql)" --epsilon 1
name: health
scope: health   # the same rows as data/health, and so the same budget
source: ../../data/health/rand_hie.csv
unit: person
budget: {epsilon: 10, delta: 1e-5}

columns:
  year: {type: int, bounds: [1, 5]}
  site: {type: int, bounds: [1, 6]}
  plan:
    values: [free care, 25% coinsurance, 50% coinsurance, 95% coinsurance, individual deductible]
  age: {type: int, bounds: [0, 67]}
  sex: {values: [female, male]}
  family_size: {type: int}   # no bounds: an open key, or bounds found privately
  doctor_visits: {type: int, bounds: [0, 24]}
  drug_spending: {type: float}
  medical_spending: {type: float, bounds: [0, 2500]}

slices:
  decade: age // 10 * 10
  life_stage: CASE WHEN age < 18 THEN 'child' WHEN age >= 18 THEN 'adult' END
  frequent_visitor: doctor_visits >= 6

tables:
  plans:
    source: plans.csv
    public: true
    columns:
      plan: {type: text}
      coinsurance: {type: int}
      kind: {type: text}
