-- The counts add up to their margins as printed.
SELECT life_stage, sex, COUNT(*) AS person_years
FROM health
GROUP BY ROLLUP (life_stage, sex)
