"""Help before any spend: draft a dataset file, check it, rehearse a query and forecast its error."""
