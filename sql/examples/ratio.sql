-- Arithmetic on aggregates has an interval too.
SELECT plan, SUM(medical_spending) / SUM(doctor_visits) AS spending_per_visit
FROM health
GROUP BY plan
HAVING COUNT(*) > 2000
