name: predictions
scope: health   # the same people as ../health, and so the same budget
source: logistic.csv
unit: person
contribution: {max_rows: 2}
budget: {epsilon: 10, delta: 1e-5}

columns:
  sex: {values: [female, male]}
  saw_doctor: {values: [0, 1]}
  prediction: {type: float, bounds: [0, 1]}
