"""From compiled SQL to mechanisms, and from their noisy outputs to tables with intervals."""
