SELECT CORR(medical_spending, doctor_visits) AS correlation, REGR_SLOPE(medical_spending, doctor_visits) AS slope
FROM health
