"""The two tables that nlitune adds beside Optuna's. `storage/README.md` describes them."""

from sqlalchemy import JSON, Column, Double, Integer, MetaData, String, Table, Text

SCHEMA_VERSION = 1

metadata = MetaData()

schema = Table("nlitune_schema", metadata, Column("version", Integer, nullable=False))

workers = Table(
    "nlitune_workers",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("host", String(255), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device", String(255), nullable=False),
    Column("home", String(32), nullable=False),  # equal where workers see the same checkpoints
    Column("studies", JSON, nullable=False),  # the UUIDs of the studies that it was asked to run
    Column("expires", Double, nullable=False),  # Unix time, on the database's clock
    # A database may lack these, until a worker adds them, and older workers leave them empty.
    Column("heard", Double),  # the time of its last renewal
    Column("machine", String(32)),  # equal where workers see the same process ids
    Column("ending", Text),  # "left", or why it ended otherwise; empty if it has not said
)
