-- People by their years in the study, and the mean of their own means.
WITH people AS (
    SELECT clamp(COUNT(*), 1, 5) AS years, AVG(doctor_visits) AS visits
    FROM health
    GROUP BY person
)
SELECT years, COUNT(*) AS people, AVG(visits) AS mean_visits
FROM people
GROUP BY years
