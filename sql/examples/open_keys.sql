-- family_size has no bounds, so its keys are chosen privately and rare ones are withheld.
SELECT family_size, COUNT(DISTINCT person) AS people
FROM health
GROUP BY family_size
ORDER BY people DESC
LIMIT 5
