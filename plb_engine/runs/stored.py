"""A release as the ledger keeps it: a zip of one JSON file, Parquet tables and the measurements behind them."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import convert, to_builtins

from plb_engine.accounting.report import PrivacyReport
from plb_engine.errors import RunFailure
from plb_engine.runs.gate_facts import GateFacts
from plb_engine.runs.parts import Answer

FORMAT = 1
_INDEX = "release.json"


@dataclass(frozen=True, eq=False)
class StoredRelease:
    answers: Mapping[str, Answer]
    privacy: PrivacyReport
    noise: str
    """The noise family."""

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            answers, kept = [], dict[bytes, str]()
            for position, (name, answer) in enumerate(self.answers.items()):
                answers.append(
                    {"name": name, "notes": answer.notes, "warnings": answer.warnings, "details": answer.details}
                )
                if answer.measured is not None:  # Tables may share theirs.
                    answers[-1]["measured"] = kept.setdefault(answer.measured, f"{position}.measured")
                if answer.gate is not None:
                    answers[-1]["gate"] = to_builtins(answer.gate, enc_hook=np.generic.item)
                if answer.table.width:
                    _write_table(archive, f"{position}.parquet", answer.table)
                if answer.units is not None:
                    _write_table(archive, f"{position}.units.parquet", answer.units.to_frame())
            for measured, name in kept.items():
                archive.writestr(zipfile.ZipInfo(name), measured)
            index = {"format": FORMAT, "privacy": self.privacy.as_dict(), "noise": self.noise, "answers": answers}
            archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False, default=np.generic.item))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, payload: bytes, *, with_measurements: bool = False) -> "StoredRelease":
        with zipfile.ZipFile(io.BytesIO(payload)) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] > FORMAT:
                raise RunFailure("A newer version of plb-engine stored this release.", fix="Upgrade plb-engine.")
            tables = {
                name: pl.read_parquet(archive.read(name)) for name in archive.namelist() if name.endswith(".parquet")
            }
            kept = {
                name: archive.read(name)
                for name in archive.namelist()
                if with_measurements and name.endswith(".measured")
            }
        answers = {}
        for position, each in enumerate(index["answers"]):
            table, units = tables.get(f"{position}.parquet", pl.DataFrame()), tables.get(f"{position}.units.parquet")
            answers[each["name"]] = Answer(
                table,
                each["notes"],
                each["warnings"],
                each["details"],
                None if units is None else units.to_series(),
                kept.get(each.get("measured", "")),
                convert(each.get("gate"), GateFacts | None),
            )
        return cls(answers, PrivacyReport.from_dict(index["privacy"]), index["noise"])


def _write_table(archive: zipfile.ZipFile, name: str, table: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    table.write_parquet(buffer, compression="lz4", statistics=False)
    archive.writestr(zipfile.ZipInfo(name), buffer.getvalue())
