"""A sample's SQLite rows in PostgreSQL, as if the same release had written them there."""

import optuna
import sqlalchemy as sql


def load_rows(sqlite_file, url):
    url = sql.make_url(url).set(drivername="postgresql+psycopg")
    source = sql.create_engine(f"sqlite:///{sqlite_file}", poolclass=sql.NullPool)
    target = optuna.storages.RDBStorage(
        url.render_as_string(hide_password=False), engine_kwargs={"poolclass": sql.NullPool}
    ).engine
    sample, tables = sql.MetaData(), sql.MetaData()

    @sql.event.listens_for(sample, "column_reflect")
    def for_any_database(inspector, table, column):
        column["type"] = column["type"].as_generic()

    sample.reflect(source)
    sample.create_all(target)  # those that Optuna has not made
    tables.reflect(target)
    with source.connect() as reading, target.begin() as writing:
        for table in tables.sorted_tables:
            rows = reading.execute(sample.tables[table.name].select()).mappings().all()
            writing.execute(table.delete())  # Optuna has noted its own version
            if rows:
                writing.execute(table.insert(), rows)
            if (key := table.autoincrement_column) is not None:
                sequence = sql.func.pg_get_serial_sequence(table.name, key.name)
                writing.execute(sql.select(sql.func.setval(sequence, sql.func.max(key))))
