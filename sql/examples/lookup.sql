-- A public table's columns are public keys.
SELECT kind, AVG(medical_spending) AS mean_spending
FROM health JOIN plans USING (plan)
GROUP BY kind
