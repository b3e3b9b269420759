"""The release gate: nothing becomes shareable without a policy that allows it.

A run with a local receipt at `path` goes through it like this:

    policy = read_policy(keys.get("release"))   # or load_policy(file); a bad policy is a value, not an error
    release_files(path)                         # check these as outputs, before any work
    withdraw(path)                              # a stale export never outlives a new run
    receipt = local_receipt(EVALUATION, shareable, local, secret=signing_secret(configured))
    decision = publish(receipt, policy, path, History(Ledger.default()), secret=signing_secret(configured))
    # decision.exit_code is 0 or 1, and str(decision) explains it

Given the path of a `report`, those three calls also check, remove and write the run's HTML pages.

A private run must not pay for an export that public facts already rule out. From `release(..., before_charge=)` it
calls `refuse_if_doomed(policy, path, history, has_audit=...)`, which writes the audit and raises `ExportBlocked`.

`gate.judge(receipt, policy)` is the dry run, a function of those two alone. It reads `local.release_evidence`:

- `gates`: a list of upstream results. Each needs `status: pass` and `publishable: true`.
- `audit`: null, or an attack's result with `evidence_level: empirical_audit` and a `risk_level`. It counts as passed
  only beside a risk gate, which is a gate whose `policy` has `max_level`.

An exporter reads the receipt into the structures in `formats`, which are its allow-list, and builds the export's
`shareable` object from them: `export_job`, `export_evaluation` or `export_comparison`. It refuses by raising
`InsufficientCounts`, `SeededResult` or `InvalidCandidate` from `decision.py`. A field that is missing or of the wrong
type counts as the last.
"""
