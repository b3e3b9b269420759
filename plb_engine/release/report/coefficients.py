"""A model's table as a section, with a plot of its coefficients."""

from dataclasses import replace

from plb_engine.release.report.charts import dots
from plb_engine.release.report.content import Section
from plb_engine.release.report.query_tables import QueryTable

_MOST_TERMS = 40
_LEAD = (
    "A regression's coefficients, each in its column's own units. These 95% intervals are for the population: they "
    "allow for sampling, as well as for noise and for limiting each unit's contribution."
)


class CoefficientTable(QueryTable):
    def section(self, about: Section, most_rows: int, whole: str, *, has_charts: bool) -> Section:
        """An intercept's size, or an unsettled term's interval, would flatten the other terms."""
        section = super().section(replace(about, lead=_LEAD), most_rows, whole, has_charts=False)
        (term,), (measure,) = self.keys, self.measures
        names, cells, estimates = self.shown[term], self.shown[measure], self._estimates(self.frame, measure)
        widths = {at: (each.high or 0) - (each.low or 0) for at, each in enumerate(estimates) if each}
        widths = {at: width for at, width in widths.items() if names[at].text != "Intercept"}
        if not (has_charts and widths):
            return section
        usual = sorted(widths.values())[len(widths) // 2]
        rows = [at for at, width in widths.items() if width <= 30 * usual][:_MOST_TERMS]
        labels, drawn = [names[at].text for at in rows], [estimates[at] for at in rows]
        chart = dots("Coefficients", labels, drawn, shown=[cells[at] for at in rows])
        note = f"Drawn: {len(rows):,} of {self.row_count:,} terms. The table has them all."
        return replace(section, charts=[chart], chart_note=note * (len(rows) < self.row_count))
