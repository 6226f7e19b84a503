"""What training imports from its sibling, which is `hub` in a checkout and `spcnet.hub` in the wheel."""

from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__ == "training":
    from hub.models import check_destination, push_model
    from hub.parquet import fetch_dataset
else:
    from spcnet.hub.models import check_destination, push_model
    from spcnet.hub.parquet import fetch_dataset

__all__ = ["check_destination", "fetch_dataset", "push_model"]
