-- Several quantiles come out in order.
SELECT sex, QUANTILE_CONT(medical_spending, [0.25, 0.5, 0.75]) AS spending
FROM health
GROUP BY sex
