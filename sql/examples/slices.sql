-- Slices work like columns.
SELECT decade, COUNT(*) AS person_years, AVG(frequent_visitor) AS share_frequent
FROM health
GROUP BY decade
