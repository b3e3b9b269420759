-- drug_spending has no bounds, so part of the budget finds some.
SELECT life_stage, AVG(drug_spending) AS mean_drugs
FROM health
GROUP BY life_stage
