"""Where a job's rows are worked on, checked without connecting to anything."""

import ipaddress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from plb_engine.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

MOST_WORKERS = 256
_PROTECTED_SCHEMES = ("tls", "wss", "gateway", "inproc")


@dataclass(frozen=True)
class Placement:
    memory: int | None = None
    workers: int | None = None
    scheduler: str | None = None
    client: "Client | None" = None
    allow_plain_tcp: bool = False

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.workers, self.scheduler, self.client)) > 1:
            raise _refusal("A job runs on one cluster.", "Give only one of --workers, --scheduler and a client.")
        if self.workers is not None and (type(self.workers) is not int or not 1 <= self.workers <= MOST_WORKERS):
            raise _refusal(f"--workers must be a whole number from 1 to {MOST_WORKERS}.", "Use one for each core.")
        if self.scheduler is not None:
            self.require_protected(_checked_address(self.scheduler))
        if self.is_cluster:
            self._require_dask()

    @property
    def is_cluster(self) -> bool:
        return any(each is not None for each in (self.workers, self.scheduler, self.client))

    def require_protected(self, address: str) -> None:
        """Rows and exact totals cross these connections, and whoever can reach a plain one can run code."""
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if not (self.allow_plain_tcp or url.scheme in _PROTECTED_SCHEMES or _is_loopback(url.hostname or "")):
            raise InputError(
                "Private rows would cross the network unencrypted.",
                place=address,
                fix="Use a tls:// address, with certificates in Dask's configuration. "
                "On a network that only you can reach, pass --allow-plain-tcp.",
                code="plain-tcp",
            )

    def _require_dask(self) -> None:
        if not (find_spec("distributed") and find_spec("cryptography")):
            raise _refusal("Running on a cluster needs Dask.", "In a clone, run: pip install '.[cluster]'")
        if self.client is not None:
            from distributed import Client

            if not isinstance(self.client, Client) or self.client.asynchronous or self.client.status != "running":
                raise _refusal("`client` is not a running Dask client.", "Pass a synchronous distributed.Client.")
            self.require_protected(self.client.scheduler.address)


HERE = Placement()


def _checked_address(address: str) -> str:
    try:
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme in ("tcp", "tls") and url.hostname and url.port and not (url.path or "@" in url.netloc):
            return address
    except (ValueError, TypeError):
        pass
    raise _refusal("--scheduler is not a Dask scheduler's address.", "Write it as tls://HOST:PORT.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refusal(reason: str, fix: str) -> InputError:
    return InputError(reason, fix=fix, code="bad-option")
