"""`plb verify`."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(verify)


def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT", help="A receipt or an export.", show_default=False)],
    signing_secret: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: $PLB_SIGNING_SECRET.")] = None,
) -> None:
    """Check a receipt's digest and signature.

    The signature needs its secret. Exits 1 if either is wrong.

    \b
    Example:
      plb verify reports/job_receipt.shareable.json
    """
    from plb_engine.release.receipts import verify_receipt

    print(verify_receipt(receipt, signing_secret))
