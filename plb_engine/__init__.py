"""Differentially private SQL, model evaluation and synthetic data, with a durable budget."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

from plb_engine.version import VERSION

if TYPE_CHECKING:
    from plb_engine.accounting.cost import Cost as Cost
    from plb_engine.accounting.events import GaussianEvent as GaussianEvent
    from plb_engine.accounting.events import PureEvent as PureEvent
    from plb_engine.accounting.events import UnsupportedEventError as UnsupportedEventError
    from plb_engine.accounting.events import ZcdpEvent as ZcdpEvent
    from plb_engine.accounting.events import to_dp_accounting as to_dp_accounting
    from plb_engine.accounting.events import with_group_size as with_group_size
    from plb_engine.accounting.filters import Balance as Balance
    from plb_engine.accounting.filters import Limit as Limit
    from plb_engine.accounting.mechanism import Mechanism as Mechanism
    from plb_engine.accounting.report import PrivacyReport as PrivacyReport
    from plb_engine.api import Dataset as Dataset
    from plb_engine.audit.auditing import audit_job as audit_job
    from plb_engine.audit.auditing import audit_mechanisms as audit_mechanisms
    from plb_engine.errors import BudgetExhausted as BudgetExhausted
    from plb_engine.errors import EngineBug as EngineBug
    from plb_engine.errors import InputError as InputError
    from plb_engine.errors import NewBudgetWarning as NewBudgetWarning
    from plb_engine.errors import PlbError as PlbError
    from plb_engine.errors import RunFailure as RunFailure
    from plb_engine.errors import VerificationFailed as VerificationFailed
    from plb_engine.evaluation.comparing import compare as compare
    from plb_engine.evaluation.outcome import Outcome as Outcome
    from plb_engine.evaluation.predictions import Predictions as Predictions
    from plb_engine.evaluation.private.planning import evaluation_plan as evaluation_plan
    from plb_engine.evaluation.running import run_evaluation as run_evaluation
    from plb_engine.guidance.drafting import draft_dataset as draft_dataset
    from plb_engine.jobs.delivery import JobResult as JobResult
    from plb_engine.jobs.job import Job as Job
    from plb_engine.jobs.statement import LedgerTarget as LedgerTarget
    from plb_engine.ledger.accounts import Scope as Scope
    from plb_engine.ledger.approvals import ExportContent as ExportContent
    from plb_engine.ledger.budgets import DurableBudget as DurableBudget
    from plb_engine.ledger.budgets import PrivacyBudget as PrivacyBudget
    from plb_engine.ledger.budgets import budget as budget
    from plb_engine.ledger.ledger import Ledger as Ledger
    from plb_engine.ledger.releases import ReleaseRecord as ReleaseRecord
    from plb_engine.ledger.repeats import Likeness as Likeness
    from plb_engine.models.config import RegressionConfig as RegressionConfig
    from plb_engine.models.result import Model as Model
    from plb_engine.release.decision import Decision as Decision
    from plb_engine.release.decision import ExportBlocked as ExportBlocked
    from plb_engine.release.gate import release_check as release_check
    from plb_engine.release.policy import Policy as Policy
    from plb_engine.release.receipts import verify_receipt as verify_receipt
    from plb_engine.runs.result import Result as Result
    from plb_engine.standalone.additive import DiscreteLaplaceConfig as DiscreteLaplaceConfig
    from plb_engine.standalone.additive import GaussianConfig as GaussianConfig
    from plb_engine.standalone.base import MechanismConfig as MechanismConfig
    from plb_engine.standalone.base import Target as Target
    from plb_engine.standalone.base import calibrate as calibrate
    from plb_engine.standalone.bounded_mean import BoundedMeanQuery as BoundedMeanQuery
    from plb_engine.standalone.bounded_mean import release_bounded_mean as release_bounded_mean
    from plb_engine.standalone.bounded_mean import release_bounded_means as release_bounded_means
    from plb_engine.standalone.by_type import mechanism as mechanism
    from plb_engine.standalone.composition import compose as compose
    from plb_engine.standalone.config_files import from_yaml as from_yaml
    from plb_engine.standalone.config_files import to_yaml as to_yaml
    from plb_engine.standalone.exponential import ExponentialConfig as ExponentialConfig
    from plb_engine.standalone.exponential import TopKConfig as TopKConfig
    from plb_engine.standalone.opendp_mean import OpenDPBoundedMean as OpenDPBoundedMean
    from plb_engine.standalone.row_quantiles import QuantileConfig as QuantileConfig
    from plb_engine.standalone.row_thresholds import ThresholdConfig as ThresholdConfig
    from plb_engine.standalone.row_totals import CountConfig as CountConfig
    from plb_engine.standalone.row_totals import HistogramConfig as HistogramConfig
    from plb_engine.standalone.row_totals import SumConfig as SumConfig
    from plb_engine.standalone.snapping import LaplaceConfig as LaplaceConfig
    from plb_engine.standalone.sparse_vector import SparseVectorConfig as SparseVectorConfig
    from plb_engine.synthesis.config import SynthesisConfig as SynthesisConfig
    from plb_engine.synthesis.result import Synthetic as Synthetic

__version__ = VERSION

# Each name loads its module on first use, so that a command pays only for what it runs.
_MODULES = {
    "Balance": "accounting.filters",
    "BoundedMeanQuery": "standalone.bounded_mean",
    "BudgetExhausted": "errors",
    "Cost": "accounting.cost",
    "CountConfig": "standalone.row_totals",
    "Dataset": "api",
    "Decision": "release.decision",
    "DiscreteLaplaceConfig": "standalone.additive",
    "DurableBudget": "ledger.budgets",
    "EngineBug": "errors",
    "ExponentialConfig": "standalone.exponential",
    "ExportBlocked": "release.decision",
    "ExportContent": "ledger.approvals",
    "GaussianConfig": "standalone.additive",
    "GaussianEvent": "accounting.events",
    "HistogramConfig": "standalone.row_totals",
    "InputError": "errors",
    "Job": "jobs.job",
    "JobResult": "jobs.delivery",
    "LaplaceConfig": "standalone.snapping",
    "Ledger": "ledger.ledger",
    "LedgerTarget": "jobs.statement",
    "Likeness": "ledger.repeats",
    "Limit": "accounting.filters",
    "Mechanism": "accounting.mechanism",
    "MechanismConfig": "standalone.base",
    "Model": "models.result",
    "NewBudgetWarning": "errors",
    "OpenDPBoundedMean": "standalone.opendp_mean",
    "Outcome": "evaluation.outcome",
    "PlbError": "errors",
    "Policy": "release.policy",
    "Predictions": "evaluation.predictions",
    "PrivacyBudget": "ledger.budgets",
    "PrivacyReport": "accounting.report",
    "PureEvent": "accounting.events",
    "QuantileConfig": "standalone.row_quantiles",
    "RegressionConfig": "models.config",
    "ReleaseRecord": "ledger.releases",
    "Result": "runs.result",
    "RunFailure": "errors",
    "Scope": "ledger.accounts",
    "SparseVectorConfig": "standalone.sparse_vector",
    "SumConfig": "standalone.row_totals",
    "SynthesisConfig": "synthesis.config",
    "Synthetic": "synthesis.result",
    "Target": "standalone.base",
    "ThresholdConfig": "standalone.row_thresholds",
    "TopKConfig": "standalone.exponential",
    "UnsupportedEventError": "accounting.events",
    "VerificationFailed": "errors",
    "ZcdpEvent": "accounting.events",
    "audit_job": "audit.auditing",
    "audit_mechanisms": "audit.auditing",
    "budget": "ledger.budgets",
    "calibrate": "standalone.base",
    "compare": "evaluation.comparing",
    "compose": "standalone.composition",
    "draft_dataset": "guidance.drafting",
    "evaluation_plan": "evaluation.private.planning",
    "from_yaml": "standalone.config_files",
    "mechanism": "standalone.by_type",
    "release_bounded_mean": "standalone.bounded_mean",
    "release_bounded_means": "standalone.bounded_mean",
    "release_check": "release.gate",
    "run_evaluation": "evaluation.running",
    "to_dp_accounting": "accounting.events",
    "to_yaml": "standalone.config_files",
    "verify_receipt": "release.receipts",
    "with_group_size": "accounting.events",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Imports make many objects but no garbage, and looking for some takes a fifth of their time.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        finally:
            if was_collecting:
                gc.enable()

    def __dir__() -> list[str]:
        return __all__
