"""The options that several store commands share."""

from pathlib import Path
from typing import Any

from muster.cli.common_flags import HubOptions
from muster.cli.options import option, path, text


class BucketOptions(HubOptions):
    endpoint: str | None = option(
        "--endpoint", type=text, metavar="URL", help="the server (default: Amazon's)"
    )
    region: str | None = option("--region", type=text, metavar="NAME", help="(default: us-east-1)")
    ca: Path | None = option(
        "--ca", type=path, metavar="FILE", help="the server's CA, if the system does not trust it"
    )

    def given_spec(self, url: str) -> dict[str, Any]:
        from muster.admin.nodes.nats import read_certificates

        fields = {
            "url": url,
            "endpoint": self.endpoint,
            "region": self.region,
            "ca": self.ca and read_certificates(self.ca),
        }
        return {name: value for name, value in fields.items() if value}
